//! Finding, starting and stopping the daemon, and what needs none.

use blockd::Level;

use crate::support::*;

#[test]
fn the_users_daemon_starts_on_demand_and_keeps_values_over_a_stop() {
    let shell = Shell::bare();
    succeeded(shell.pipe(b"hello", "put note - --level memory-and-disk"));
    shell.ok("stop");
    shell.fails("stop", &["no daemon is running"]);
    assert_eq!(shell.ok("get note"), "hello");
    shell.ok("stop");
}

#[test]
fn stop_and_a_named_socket_never_start_a_daemon() {
    let shell = Shell::bare();
    shell.fails("stop", &["no daemon is running", "--socket"]);
    shell.fails("--socket absent.sock ls", &["absent.sock", "Start blockd"]);
    failed(
        shell.command("ls").env("BLOCKD_SOCKET", "unset.sock").output().unwrap(),
        &["unset.sock"],
    );
    assert!(shell.files().is_empty());
}

#[test]
fn the_environment_names_the_daemon() {
    let (other, shell) = (Shell::new(), Shell::bare());
    other.client().put("note", "hello", Level::default()).unwrap();
    let output = shell.command("get note").env("BLOCKD_SOCKET", other.client().socket()).output();
    assert_eq!(succeeded(output.unwrap()), b"hello");
}

#[test]
fn completions_cover_the_commands() {
    let shell = Shell::bare();
    for name in ["bash", "zsh", "fish"] {
        assert_has(&shell.ok(&format!("completions {name}")), &["blockctl", "import", "level"]);
    }
}
