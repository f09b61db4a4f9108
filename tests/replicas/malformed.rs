//! Requests that no sound peer sends.

use std::time::Duration;

use blockd::ErrorKind::*;

use crate::{level, mock::*, support::*};

#[test]
fn request_cannot_make_a_daemon_take_many_times_its_size() {
    let cluster = Cluster::start(2, "");
    let mut peer = Mock::join(&cluster, 0);
    assert_fails(peer.ask((0_u8, vec![""; 8 * MIB]), &[]), Invalid, "at most");
    let meta = "m".repeat(MIB);
    let dataset = (2_u8, lent(("elsewhere:1", &[1; 16]), 0, Some(&meta)));
    peer.install("a", Head::new(Duration::ZERO), dataset).unwrap();
    assert_fails(peer.ask((0_u8, vec!["a"; 200]), &[]), Invalid, "too much meta");
    assert!(kernel::status_bytes(cluster.pid(0), &["VmHWM"]) < 150 * MIB as u64);
}

#[test]
fn head_that_makes_no_sense_is_refused_and_spoils_no_later_write() {
    let cluster = Cluster::start(2, "");
    let (mut peer, head) = (Mock::join(&cluster, 0), Head::new(Duration::ZERO));
    assert_fails(peer.install("a", Head { version: u64::MAX, ..head }, VALUE), Invalid, "ahead");
    let on_disk = Head { level: level("DISK_ONLY_2"), ..head };
    assert_fails(
        peer.stage("a", head, VALUE).install("a", on_disk, VALUE),
        Invalid,
        "another level",
    );
    let dataset = (2_u8, lent(("elsewhere:1", &[1; 16]), u64::MAX, None));
    assert_fails(peer.install("a", head, dataset), Invalid, "beyond the limits");
    for text in ["first", "second"] {
        cluster[0].put("a", text, head.level).unwrap();
        assert_holds(&cluster[1], "a", text.as_bytes());
    }
}
