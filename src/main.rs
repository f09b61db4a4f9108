//! The `blockd` command.

fn main() {
    blockd::daemon::main()
}
