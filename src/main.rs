//! The `toolbay` command.

fn main() -> std::process::ExitCode {
    toolbay::cli::main()
}
