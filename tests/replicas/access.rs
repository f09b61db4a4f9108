//! Who gets to be a peer.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use blockd::{ErrorKind::*, Health, PrivateDaemon};

use crate::{level, mock::Mock, support::*};

/// What the first daemon answers to the second's greeting, sent with the certificate in `own`.
fn greet(cluster: &Cluster, own: Option<&Path>) -> Vec<u8> {
    Mock::connect(cluster, 0, own).greet().unwrap_or_default()
}

#[test]
fn only_a_certificate_from_the_clusters_authority_gets_an_answer() {
    let cluster = Cluster::start(2, "");
    let stranger = tempfile::tempdir().unwrap();
    keygen(stranger.path());
    assert_eq!(
        greet(&cluster, Some(&cluster.tls_dir(3)))[..2],
        [1, 2],
        "version 1, and two members"
    );
    assert_eq!(greet(&cluster, None), b"");
    assert_eq!(greet(&cluster, Some(&stranger.path().join("0"))), b"");

    let (mut plain, mut answer) = (TcpStream::connect(&cluster.addresses[0]).unwrap(), Vec::new());
    plain.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _ = plain.read_to_end(&mut answer);
    assert!(answer.len() <= 7, "at most a TLS alert: {answer:?}");
    cluster[0].put("a", "text", level("MEMORY_ONLY_2")).unwrap();
}

#[test]
fn crowd_of_connections_that_never_greet_does_not_keep_a_peer_out() {
    let cluster = Cluster::start(2, "");
    let _crowd: Vec<_> =
        (0..200).map(|_| TcpStream::connect(&cluster.addresses[0]).unwrap()).collect();
    assert_ne!(greet(&cluster, Some(&cluster.tls_dir(1))), b"");
}

#[test]
fn daemon_of_another_authority_is_given_nothing_and_the_operator_is_told_why() {
    let mut cluster = Cluster::start(2, "");
    cluster[0].put("secret", "text", level("MEMORY_ONLY_2")).unwrap();
    cluster.wipe(1);
    let other = tempfile::tempdir().unwrap();
    keygen(other.path());
    fs::remove_dir_all(cluster.tls_dir(1)).unwrap();
    fs::rename(other.path().join("1"), cluster.tls_dir(1)).unwrap();
    cluster.start_node(1);
    assert_fails(cluster[1].get("secret"), Unavailable, "certificate");
    assert_fails(
        cluster[0].put("more", "text", level("MEMORY_ONLY_2")),
        NotEnoughReplicas,
        "certificate",
    );
    assert_eq!(cluster[0].peers().unwrap().peers[1].health, Health::Down);
    assert_eq!(cluster[1].stats().unwrap().names, 0);
}

#[test]
fn no_port_opens_unless_it_is_asked_for() {
    let ports = |pid: u32| {
        let tables = ["tcp", "tcp6", "udp", "udp6"]
            .map(|table| fs::read_to_string(format!("/proc/{pid}/net/{table}")));
        let tables: String = tables.into_iter().flatten().collect();
        let inodes = kernel::descriptors(pid)
            .filter_map(|(_, target)| Some(target.strip_prefix("socket:[")?.replace(']', " ")));
        inodes.filter(|inode| tables.contains(&format!(" {inode}"))).count()
    };
    assert_eq!(ports(Daemon::start("").process.pid()), 0);
    assert!(ports(Cluster::start(2, "").pid(0)) > 0);
}

#[test]
fn keys_are_private_and_bad_settings_say_what_to_do() {
    let cluster = Cluster::plan(Vec::new(), "");
    for key in ["tls/ca.key", "tls/0/node.key"] {
        assert_eq!(
            cluster.root.path().join(key).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    let start = |listen: &str, tls: &Path| {
        let flags = [
            format!("--listen={listen}"),
            "--peer=127.0.0.1:1".into(),
            format!("--tls-dir={}", tls.display()),
        ];
        PrivateDaemon::start(BLOCKD, cluster.dir(0), flags)
    };
    assert_fails(start("127.0.0.1:2", cluster.root.path()), Unavailable, "blockctl keygen");
    assert_fails(start("0.0.0.0:2", &cluster.tls_dir(0)), Unavailable, "add it as a --peer");
}
