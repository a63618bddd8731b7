//! What a person is asked, and the grants that a note or an answer stands for.

use skillcage_policy::{Plan, Request};

/// The most questions of one kind in one call. A skill must not be able to wear a person down.
pub(crate) const MAX_QUESTIONS: usize = 8;

/// A question in plain words.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    /// The question's words, which are safe to print and end in a question mark. It ends in a question mark.
    pub text: String,
    /// Whether [`Answer::Always`] is among the answers.
    pub offers_always: bool,
    /// Whether that answer is for the project, and not for a version of the skill.
    pub is_for_project: bool,
}

/// What the person says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    /// No, which is also the answer when the person says nothing.
    No,
    /// Yes, for this call.
    Once,
    /// Yes, for this version of the skill, or for the everyday commands of the project.
    Always,
}

/// Whoever is there to ask. A call may wait as long as they take.
pub trait Person: Send + Sync {
    /// Puts one question.
    fn ask(&self, question: &Question) -> Answer;
}

impl Question {
    /// Skills choose a part of the words, so they are masked and made printable.
    pub fn new(text: &str) -> Self {
        let text = skillcage_base::printable(&crate::mask(text), &['\n']);
        Self { text, offers_always: false, is_for_project: false }
    }

    /// Asks to grant `request` to the skill `name`.
    pub fn about_grant(name: &str, request: &Request, then: &str) -> Self {
        let text = format!(
            "skillcage: {name} wants to {}. It stays in its sandbox. Allow that{then}?",
            in_words(request)
        );
        Self::new(&text).with_always()
    }

    /// An answer that was not offered is no.
    pub fn put_to(&self, person: &dyn Person) -> Answer {
        Some(person.ask(self))
            .filter(|answer| *answer != Answer::Always || self.offers_always)
            .unwrap_or(Answer::No)
    }

    /// This question with [`Answer::Always`] among its answers.
    #[must_use]
    pub fn with_always(self) -> Self {
        Self { offers_always: true, ..self }
    }
}

/// Words a request so that it can follow "wants to".
pub fn in_words(request: &Request) -> String {
    let lists = [
        ("read", &request.read),
        ("change", &request.write),
        ("download from", &request.download),
        ("exchange any data with", &request.network),
        ("see the variable", &request.env),
        ("connect to the socket", &request.sockets),
        ("run", &request.commands),
    ];
    let listed = lists.into_iter().filter(|(_, items)| !items.is_empty());
    let listed = listed.map(|(verb, items)| format!("{verb} {}", items.join(", ")));
    let named = request.grants.iter().map(|name| match name.as_str() {
        "git-write" => "stage and commit".to_owned(),
        "project-write" => "change the project's files".to_owned(),
        "git-sign" => "sign commits with your key".to_owned(),
        "github-read" => "read GitHub as you".to_owned(),
        "github-write" => {
            "read GitHub as you, and push branches and open pull requests in this repository"
                .to_owned()
        }
        "open-ports" => "open its servers to this machine".to_owned(),
        "open-pages" => "open pages in your browser".to_owned(),
        "transcript" => "read the session's transcript".to_owned(),
        other => format!("use the grant {other}"),
    });
    skillcage_base::printable(&listed.chain(named).collect::<Vec<_>>().join(", and to "), &[])
}

/// Who wants something. For an everyday command, that is the command itself.
pub fn asker(plan: &Plan) -> String {
    const MAX_CHARACTERS: usize = 120;
    let name = plan.owner().0;
    if !plan.is_everyday() {
        return name.to_owned();
    }
    let line = skillcage_base::printable(&crate::mask(plan.text.text()), &[]);
    let more = if line.chars().count() > MAX_CHARACTERS { "…" } else { "" };
    format!("`{}{more}`, under {name},", String::from_iter(line.chars().take(MAX_CHARACTERS)))
}
