//! What systemd sees of the daemon, and what the unit lets it do.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        net::{UnixDatagram, UnixListener},
    },
    process::Command,
    sync::mpsc,
    thread,
};

use blockd::{CheckpointOptions, Client, Level};

use crate::support::*;

const UNIT: &str = "tools/systemd/system/blockd.service";
const WATCHDOG_USEC: u32 = 300_000;

fn notify_socket(site: &Site) -> UnixDatagram {
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    fs::set_permissions(site.path("notify"), Permissions::from_mode(0o777)).unwrap();
    socket
}

/// What the daemon tells systemd. It is read at once, since a full socket would block the daemon.
struct Notices(mpsc::Receiver<String>);

impl Notices {
    fn new(site: &Site) -> Self {
        let (socket, (sender, receiver)) = (notify_socket(site), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(len) = socket.recv(&mut buffer) {
                let _ = sender.send(String::from_utf8_lossy(&buffer[..len]).into_owned());
            }
        });
        Self(receiver)
    }

    fn await_all(&self, states: &[&str]) {
        for state in states {
            while !self.0.recv_timeout(PATIENCE).expect(state).contains(state) {}
        }
    }
}

/// The daemon behind `systemd-socket-activate`, which starts it at the first connection.
fn activate(site: &Site, wrapper: &str, keys: &str) -> Running {
    site.write("log", "");
    let log = File::open(site.path("log")).unwrap().metadata().unwrap();
    site.write("blockd.toml", format!("memory = '8m'\ngroup = {}\n{keys}", group()));
    let variables = format!("-E NOTIFY_SOCKET -E JOURNAL_STREAM -E WATCHDOG_USEC={WATCHDOG_USEC}");
    let mut command = site.command(&format!("{wrapper}systemd-socket-activate {variables} -l"));
    command.arg(site.path("activated.sock")).arg(site.path("blockd"));
    command.args(["--config", "blockd.toml", "--dir", "data"]);
    command.env("NOTIFY_SOCKET", site.path("notify"));
    command.env("JOURNAL_STREAM", format!("{}:{}", log.dev(), log.ino()));
    let daemon = site.spawn(unprivileged(&mut command));
    eventually("systemd listens", || site.log().contains("Listening on"));
    daemon
}

fn group() -> u32 {
    if rustix::process::geteuid().is_root() { GROUP } else { rustix::process::getegid().as_raw() }
}

#[test]
fn activated_daemon_is_ready_feeds_the_watchdog_and_saves_everything_as_it_stops() {
    let site = Site::new();
    let notices = Notices::new(&site);
    let mut daemon = activate(&site, "", "");
    assert!(!site.path("data").exists());
    let store = Client::connect_to(site.path("activated.sock")).unwrap();
    notices.await_all(&["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    assert_ne!(site.path("data").metadata().unwrap().uid(), 0);
    store.put("a", &noise(1, 5 * MIB), Level::MEMORY_AND_DISK).unwrap();
    assert!(daemon.terminate().success(), "{}", site.log());
    notices.await_all(&["STOPPING=1", "EXTEND_TIMEOUT_USEC="]);
    assert!(site.path("activated.sock").exists(), "the socket is systemd's");
    assert_has(&site.log(), &["\n<6>started in /", "\n<6>stopped, with everything saved\n"]);

    if is_root() {
        let refusal = site.command("./blockd --dir data").output().unwrap().stderr;
        assert_has(&String::from_utf8_lossy(&refusal), &["sudo -u '#"]);
    }
    let again = format!("./blockd --dir data --group {}", group());
    let (_daemon, store) = site.start(unprivileged(&mut site.command(&again)));
    assert!(*store.get("a").unwrap() == noise(1, 5 * MIB));
}

#[test]
fn stop_waits_for_the_daemon_and_not_for_whoever_made_its_socket() {
    let site = Site::new();
    let listener = UnixListener::bind(site.path("ours.sock")).unwrap();
    site.write("start", "sleep 0.3; LISTEN_FDS=1 LISTEN_PID=$$ exec ./blockd --dir data 3<&0");
    let mut daemon =
        site.spawn(site.command("sh start").stdin(std::os::fd::OwnedFd::from(listener)));
    let store = Client::connect_to(site.path("ours.sock")).unwrap();
    assert_eq!(store.daemon_pid().unwrap(), Some(daemon.0.id()));
    store.stop().unwrap();
    assert!(daemon.0.wait().unwrap().success());
}

#[test]
fn daemon_that_a_client_starts_does_not_speak_for_the_clients_service() {
    let site = Site::new();
    let socket = notify_socket(&site);
    for line in ["./blockctl ls", "./blockctl stop"] {
        let mut command = site.command(line);
        command.env_remove("BLOCKD_SOCKET").env("XDG_STATE_HOME", site.path("state"));
        succeeds(command.env("NOTIFY_SOCKET", site.path("notify")));
    }
    socket.set_nonblocking(true).unwrap();
    assert_eq!(socket.recv(&mut [0; 1024]).ok(), None);
}

#[test]
fn system_unit_has_an_exposure_of_at_most_two() {
    let flags = ["security", "--offline=true", "--threshold=20"];
    let report = succeeds(Command::new("systemd-analyze").args(flags).arg(UNIT).current_dir(ROOT));
    assert_has(&report, &["Overall exposure level"]);
}

fn http(site: &Site, request: &str) -> String {
    let log = site.log();
    let address = log.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn metrics_endpoint_serves_what_blockctl_prints() {
    let site = Site::new();
    let line = "./blockd --dir data --memory 8m --metrics 127.0.0.1:0";
    let (_daemon, store) = site.start(&mut site.command(line));
    store.put("secret", &noise(1, MIB), Level::MEMORY_ONLY).unwrap();
    let response = http(&site, "GET /metrics?x=1 HTTP/1.1\r\nHost: here\r\n\r\n");
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert_has(head, &["HTTP/1.1 200 OK", &format!("Content-Length: {}\r\n", body.len())]);
    assert_eq!(body, succeeds(&mut site.command("./blockctl metrics")));
    assert_has(
        body,
        &["\nblockd_tier_used_bytes{tier=\"memory\"} 1048576\n", "spills_total counter"],
    );
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
        ("\x16\x03\x01", "400"),
    ] {
        assert!(http(&site, request).starts_with(&format!("HTTP/1.1 {status}")), "{request:?}");
    }
}

fn unit_values(key: &str) -> Vec<String> {
    read_source(UNIT).lines().filter_map(|line| line.strip_prefix(key)).map(Into::into).collect()
}

fn expand(names: &str) -> BTreeSet<String> {
    let members = |name: &str| {
        if !name.starts_with('@') {
            return BTreeSet::from([name.to_owned()]);
        }
        let listing = succeeds(Command::new("systemd-analyze").args(["syscall-filter", name]));
        let lines = listing.lines().skip(1).filter(|line| !line.contains('#'));
        expand(&Vec::from_iter(lines).join(" "))
    };
    names.split_whitespace().flat_map(members).collect()
}

#[test]
fn unit_allows_every_system_call_and_address_family_that_the_daemon_uses() {
    let site = Site::new();
    let _notices = Notices::new(&site);
    succeeds(unprivileged(&mut site.command("./blockctl keygen tls")));
    // Nothing else takes ports at these addresses, so each stays free once it is let go.
    let [here, there] = ["127.8.0.1:0", "127.8.0.2:0"]
        .map(|host| TcpListener::bind(host).unwrap().local_addr().unwrap());
    let (peer, tls) = (Site::new(), site.path("tls"));
    let line = format!("./blockd --dir data --listen {there} --peer {here} --tls-dir");
    let _peer = peer.start(peer.command(&line).arg(tls));
    let keys =
        format!("metrics = '127.0.0.1:0'\nlisten = '{here}'\npeer = '{there}'\ntls_dir = 'tls'");
    let mut daemon = activate(&site, "strace -D -f -o trace ", &keys);
    let store = Client::connect_to(site.path("activated.sock")).unwrap();
    let (shared, level) = (noise(0, MIB), "MEMORY_AND_DISK_2".parse::<Level>().unwrap());
    eventually("the peer has a copy", || store.put("shared", &shared, level).is_ok());
    for level in ["MEMORY_AND_DISK", "MEMORY_AND_DISK_SER", "OFF_HEAP_AND_DISK", "DISK_ONLY"] {
        for len in [100, 300_000, 5 * MIB, 9 * MIB] {
            let name = format!("{level} {len}");
            store.put(&name, &noise(len, len), level.parse::<Level>().unwrap()).unwrap();
            assert_eq!(store.get(&name).unwrap().len(), len);
        }
    }
    let dataset = store.source(2, |_| Ok(numbers(1000))).unwrap();
    drop(dataset.checkpoint(CheckpointOptions::default()).unwrap());
    store.delete_many(&["DISK_ONLY 9437184", "OFF_HEAP_AND_DISK 300000"]).unwrap();
    store.usage(&Default::default()).unwrap();
    assert!(store.scrub(drop).unwrap().damage.is_empty() && !store.doctor().unwrap().is_empty());
    assert_has(&http(&site, "GET /metrics HTTP/1.0\r\n\r\n"), &["200 OK"]);
    // ExecReload= runs under the same filter.
    let reload = "strace -f -o reload-trace ./blockctl --socket activated.sock reload";
    succeeds(unprivileged(&mut site.command(reload)));
    assert!(daemon.terminate().success());
    let read = |name| fs::read_to_string(site.path(name)).unwrap();
    let pid = daemon.0.id().to_string();
    let is_end = |line: &str| line.split(' ').next() == Some(&pid) && line.contains("+++ exited");
    eventually("strace is done", || read("trace").lines().any(is_end));

    let trace = read("trace").rsplit_once("execve(").unwrap().1.to_owned() + &read("reload-trace");
    let calls =
        trace.lines().skip(1).filter_map(|line| line.split_once(' ')?.1.trim().split_once('('));
    let calls = Vec::from_iter(calls.filter(|(name, _)| !name.contains(' ')));
    let made = BTreeSet::from_iter(calls.iter().map(|(name, _)| name.to_string()));
    assert!(["memfd_create", "fallocate", "sendmsg"].iter().all(|call| made.contains(*call)));
    let mut allowed = BTreeSet::new();
    for filter in unit_values("SystemCallFilter=") {
        allowed = match filter.strip_prefix('~') {
            Some(denied) => &allowed - &expand(denied),
            None => &allowed | &expand(&filter),
        };
    }
    assert_eq!(&made - &allowed, BTreeSet::new());
    let families = unit_values("RestrictAddressFamilies=").join(" ");
    for (name, arguments) in calls {
        let first = arguments.split(',').next().unwrap();
        assert!(name != "socket" || families.split(' ').any(|it| it == first), "{arguments}");
        assert!(!(name == "mprotect" && arguments.contains("PROT_EXEC")), "{arguments}");
        assert!(!arguments.contains("PROT_WRITE|PROT_EXEC"), "{arguments}");
    }
}
