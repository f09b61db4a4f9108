//! A daemon inside the fuzzer's process, where its coverage is seen and its panics are fatal.

use std::{env, ffi::OsString, fs, path::PathBuf, sync::LazyLock, thread, time::Duration};

use blockd::Client;

/// Small, so that a few values fill them.
const BUDGETS: [&str; 3] = ["--memory=512k", "--off-heap=512k", "--disk=32m"];

const STEP: Duration = Duration::from_millis(1);
const MAX_STEPS: usize = 20_000;

pub static STORE: LazyLock<Client> = LazyLock::new(|| {
    let (arguments, socket) = prepare("store");
    thread::spawn(|| blockd::daemon::serve_here(arguments).unwrap());
    eventually("the daemon starts", || Client::connect_to(&socket).ok())
});

/// A daemon's arguments and its socket. Its directory is beside the program, and is emptied.
pub fn prepare(extension: &str) -> (Vec<OsString>, PathBuf) {
    let dir = env::current_exe().unwrap().with_extension(extension);
    let _ = fs::remove_dir_all(&dir);
    let socket = dir.join("socket");
    let mut arguments: Vec<OsString> =
        vec!["blockd".into(), "--dir".into(), dir.into(), "--socket".into(), socket.clone().into()];
    arguments.extend(BUDGETS.map(Into::into));
    (arguments, socket)
}

/// Deletes every name, and waits until nothing is reserved or pinned.
pub fn empty() {
    let names: Vec<_> = STORE.list("").unwrap().into_iter().map(|info| info.name).collect();
    STORE.delete_many(&names).unwrap();
    eventually("all that an input held is given back", || {
        let stats = STORE.stats().unwrap();
        let is_free = stats.tiers.iter().all(|(_, tier)| tier.reserved + tier.pinned == 0);
        (is_free && stats.names + stats.datasets == 0).then_some(())
    });
}

pub fn eventually<T>(what: &str, attempt: impl Fn() -> Option<T>) -> T {
    let patiently = |_| attempt().or_else(|| (thread::sleep(STEP), None).1);
    (0..MAX_STEPS).find_map(patiently).unwrap_or_else(|| panic!("gave up waiting until {what}"))
}
