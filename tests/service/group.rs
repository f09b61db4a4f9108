//! One daemon for the members of a group.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
};

use blockd::{CheckpointOptions, Client, Level};
use serde_json::Value;

use crate::{role::Role, support::*};

const ANNA: u32 = 61_001;
const BORIS: u32 = 61_002;
const STRANGER: u32 = 61_003;

fn start(site: &Site) -> (Running, Client) {
    site.start(unprivileged(&mut site.command(&format!("./blockd --dir data --group {GROUP}"))))
}

fn blockctl(site: &Site, user: u32, line: &str) -> Command {
    let groups = if user == STRANGER { STRANGER } else { GROUP };
    site.command(&format!(
        "setpriv --reuid {user} --regid {user} --groups {groups} ./blockctl {line}"
    ))
}

#[test]
fn members_share_a_table_with_no_copy_and_a_stranger_is_refused() {
    if !is_root() {
        return;
    }
    let site = Site::new();
    let (_daemon, store) = start(&site);
    store.put("made", &numbers(1 << 20), Level::DISK_ONLY).unwrap();
    site.write("table.arrow", &*store.get("made").unwrap());
    for level in ["MEMORY_ONLY", "OFF_HEAP"] {
        succeeds(&mut blockctl(&site, ANNA, &format!("import t table.arrow --level {level}")));
        assert_has(&succeeds(&mut blockctl(&site, BORIS, "head t")), &["of 1,048,576 rows"]);

        // It holds the table for as long as nobody reads its output.
        let reader =
            Running(blockctl(&site, BORIS, "get t").stdout(Stdio::piped()).spawn().unwrap());
        let largest = || store.usage(&Default::default()).unwrap().largest.remove(0);
        eventually("Boris maps the daemon's own pages", || largest().pinned_by == [reader.0.id()]);
        let maps = fs::read_to_string(format!("/proc/{}/smaps", reader.0.id())).unwrap();
        let (_, mapping) =
            (maps.split_once("/memfd:blockd-memory").or(maps.split_once("/off-heap-"))).unwrap();
        let copied = mapping.lines().find(|line| line.starts_with("Anonymous:")).unwrap();
        assert!(copied.ends_with(" 0 kB"), "{copied}");

        let seen = succeeds(&mut blockctl(&site, ANNA, "stats --json"));
        let clients = serde_json::from_str::<Value>(&seen).unwrap()["clients"].take();
        let boris =
            clients.as_array().unwrap().iter().find(|it| it["pid"] == reader.0.id()).unwrap();
        assert_eq!((&boris["uid"], &boris["pins"]), (&BORIS.into(), &Value::Null));
    }

    fails(&mut blockctl(&site, STRANGER, "ls"), &["Permission denied", "members of its group"]);
    for path in [site.path("data"), site.socket()] {
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    }
    fails(&mut blockctl(&site, STRANGER, "ls"), &["serves only the group", "user 61003"]);
}

fn connect_as(user: u32, socket: &Path) -> Client {
    // SAFETY: `setgroups` reads the one id that it is given, and the others take no pointers.
    unsafe {
        libc::umask(0o077);
        assert_eq!([libc::setgroups(1, &GROUP), libc::setgid(user), libc::setuid(user)], [0; 3]);
    }
    Client::connect_to(socket).unwrap()
}

#[test]
fn one_members_automatic_checkpoint_is_read_by_another_and_deleted_by_the_daemon() {
    let writer = Role::new(|socket| {
        let dataset = connect_as(ANNA, socket).source(2, |_| Ok(numbers(1000))).unwrap();
        let options = CheckpointOptions { name: Some("ranks".into()), ..Default::default() };
        dataset.checkpoint(options).unwrap();
    });
    if !is_root() {
        return;
    }
    let site = Site::new();
    let (_daemon, store) = start(&site);
    writer.spawn(&site.socket()).finish();
    assert_has(&succeeds(&mut blockctl(&site, BORIS, "head ranks")), &["of 2,000 rows"]);
    assert_has(&succeeds(&mut blockctl(&site, BORIS, "verify")), &["intact: 1 copy"]);
    let saved = succeeds(&mut blockctl(&site, BORIS, "checkpoint ranks"));
    succeeds(&mut blockctl(&site, ANNA, &format!("restore {} again", saved.trim())));
    fails(&mut blockctl(&site, STRANGER, &format!("verify {}", saved.trim())), &["denied"]);

    let mut directories = fs::read_dir(site.path("data/checkpoints")).unwrap().flatten();
    let automatic = directories.find(|dir| dir.file_name().to_str().unwrap().starts_with("auto"));
    let count = || fs::read_dir(automatic.as_ref().unwrap().path()).unwrap().count();
    assert_eq!(count(), 1);
    store.delete("ranks").unwrap();
    eventually("the checkpoint is deleted", || count() == 0);
}
