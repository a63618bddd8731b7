//! The `skillcage` command. It stands here so that `cargo install --path .` finds it.

fn main() -> std::process::ExitCode {
    skillcage_cli::main()
}
