//! Reads a Makefile as the shell text that it comes down to.

/// A Makefile's variables and recipes, each byte in its old place so that findings point at the right line.
pub(super) fn as_shell(text: &str) -> String {
    let mut is_continued = false;
    let line_as_shell = |whole: &str| {
        let line = whole.trim_end_matches(['\r', '\n']);
        let is_recipe =
            std::mem::replace(&mut is_continued, line.starts_with('\t') && line.ends_with('\\'))
                || line.starts_with('\t');
        let shell = match line.split_once('=') {
            _ if is_recipe => line.trim_start_matches(['\t', '@', '-', '+', ' ']).to_owned(),
            Some((name, value)) => {
                let name = name.trim_end_matches([':', '?', '+', ' ']);
                let is_plain =
                    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let word =
                    value.split_whitespace().next().filter(|word| word.len() == value.trim().len());
                word.filter(|_| is_plain).map(|word| format!("{name}={word}")).unwrap_or_default()
            }
            None => String::new(),
        };
        " ".repeat(line.len() - shell.len()) + &with_shell_variables(&shell) + &whole[line.len()..]
    };
    text.split_inclusive('\n').map(line_as_shell).collect()
}

/// `$(NAME)` becomes `${NAME}`, and `$$` becomes a space and `$`.
fn with_shell_variables(line: &str) -> String {
    let mut shell = line.replace("$$", " $");
    for (at, _) in line.match_indices("$(") {
        let name = line[at + 2..].split(')').next().unwrap_or_default();
        if !name.contains([' ', '$'])
            && line[at + 2..].len() > name.len()
            && !line[..at].ends_with('$')
        {
            shell.replace_range(at..at + name.len() + 3, &format!("${{{name}}}"));
        }
    }
    shell
}
