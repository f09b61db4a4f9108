//! Promise 6, and what the daemon answers to frames that it cannot use.

use std::{
    fs::{self, Permissions},
    io::{Read, Write},
    net::Shutdown,
    os::unix::{fs::PermissionsExt, net::UnixStream},
};

use blockd::{Client, ErrorKind::*, Level};

use crate::support::*;

#[test]
fn socket_and_data_are_closed_to_other_users() {
    let store = Daemon::start("");
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(store.socket()), 0o600);
    for path in crate::common::files(store.dir()) {
        assert_eq!(mode(&path) & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn another_user_is_refused_even_when_the_socket_is_opened_to_all() {
    let stranger = Role::new(|socket| {
        // SAFETY: `setuid` has no preconditions.
        assert_eq!(unsafe { libc::setuid(65534) }, 0);
        assert_fails(Client::connect_to(socket), Unavailable, "Only the daemon's own user");
        pause();
        assert_fails(Client::connect_to(socket), Unavailable, "you are user 65534");
    });
    if !rustix::process::geteuid().is_root() {
        return skip("only root can become another user");
    }
    let store = Daemon::start("");
    fs::set_permissions(store.dir(), Permissions::from_mode(0o755)).unwrap();
    let stranger = stranger.spawn(store.socket()).paused();
    fs::set_permissions(store.socket(), Permissions::from_mode(0o777)).unwrap();
    stranger.finish();
}

#[test]
fn another_user_can_read_no_file_and_no_memory_of_the_daemon() {
    let stranger = Role::new(|dir| {
        let pid =
            Client::connect_to(dir.join("blockd.sock")).unwrap().daemon_pid().unwrap().unwrap();
        let mut secrets = files_under(dir);
        assert!(secrets.iter().any(|path| path.starts_with(dir.join("checkpoints"))));
        secrets.extend(kernel::descriptors(pid).map(|(link, _)| link));
        secrets.push(format!("/proc/{pid}/mem").into());
        // SAFETY: `setgid` and `setuid` have no preconditions.
        assert_eq!(unsafe { (libc::setgid(65534), libc::setuid(65534)) }, (0, 0));
        for path in secrets {
            let refusal = fs::File::open(&path).map(drop).map_err(|error| error.kind());
            assert_eq!(refusal, Err(std::io::ErrorKind::PermissionDenied), "{}", path.display());
        }
    });
    if !rustix::process::geteuid().is_root() {
        return skip("only root can become another user");
    }
    let store = Daemon::start("");
    fs::set_permissions(store.dir(), Permissions::from_mode(0o755)).unwrap();
    for level in Level::SINGLE_COPY {
        let bytes = noise(1, 3 * MIB);
        let pickle = blockd::Source::from(&bytes).with_kind(blockd::Kind::Object).unwrap();
        store.put(&level.to_string(), pickle, level).unwrap();
    }
    store.checkpoint("DISK_ONLY", None).unwrap();
    let _saved =
        store.from_table(numbers(0..9), 1).unwrap().checkpoint(Default::default()).unwrap();
    stranger.spawn(store.dir()).finish();
}

#[test]
fn daemon_has_only_unix_sockets() {
    let store = Daemon::start("");
    store.put("a", &noise(1, 5 * MIB), Level::DISK_ONLY).unwrap();
    let pid = store.process.pid();
    let sockets: Vec<_> =
        kernel::descriptors(pid).filter(|(_, target)| target.starts_with("socket:")).collect();
    assert!(!sockets.is_empty());
    for (link, _) in sockets {
        let mut protocol = [0; 32];
        let len = rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol).unwrap();
        assert!(protocol.starts_with(b"UNIX"), "{}", protocol[..len].escape_ascii());
    }
}

/// All that the daemon says until it closes the connection.
fn answer_to(store: &Client, bytes: &[u8]) -> String {
    let mut socket = UnixStream::connect(store.socket()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = socket.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn malformed_frame_gets_its_cause_and_remedy_and_the_daemon_goes_on() {
    let store = Daemon::start("");
    store.put("a", "kept", Level::MEMORY_ONLY).unwrap();
    let greeted = |bytes: &[u8]| [&frame(HELLO), bytes].concat();
    for (bytes, cause) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "the limit is"),
        (frame(b"sqlite\x01"), "not a blockd handshake"),
        (frame(b""), "cannot be read"),
        (greeted(&[0xFF; 8]), "the limit is"),
        (greeted(&frame(&[0x7F])), "cannot be read"),
        (greeted(&frame(&[1, 2, 3])), "bytes left over"),
    ] {
        let answer = answer_to(&store, &bytes);
        for words in ["malformed frame", cause, "Use a blockd client"] {
            assert!(answer.contains(words), "{answer:?} lacks {words:?}");
        }
    }
    assert_eq!(answer_to(&store, &frame(HELLO)[..10]), "");
    assert_holds(&store, "a", b"kept");
}

#[test]
fn unknown_protocol_version_is_refused_by_number() {
    let answer = answer_to(&Daemon::start(""), &frame(b"blockd\x63"));
    assert!(answer.contains("protocol version 99, and the daemon 1"), "{answer:?}");
}
