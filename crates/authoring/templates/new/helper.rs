//! Prints the number of lines of each file that is named.

fn main() -> std::io::Result<()> {
    for name in std::env::args().skip(1) {
        println!("{} {name}", std::fs::read_to_string(&name)?.lines().count());
    }
    Ok(())
}
