//! Where the per-user daemon keeps its data and its socket.

use std::{env, path::PathBuf};

use super::{Error, Result};

/// The socket's file name in a data directory.
pub const SOCKET_FILE: &str = "blockd.sock";

/// Where the system service listens.
pub const SYSTEM_SOCKET: &str = "/run/blockd/blockd.sock";

/// A daemon prints this and its socket's path once it answers.
pub(crate) const READY_PREFIX: &str = "blockd is listening on ";

/// `$XDG_STATE_HOME/blockd`, or `~/.local/state/blockd`.
///
/// The default socket is in here too: `$XDG_RUNTIME_DIR` is unset under cron and removed at
/// logout, so two processes of one user would disagree on where their daemon is.
pub fn default_dir() -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    state
        .or_else(|| Some(env::home_dir()?.join(".local/state")))
        .map(|state| state.join("blockd"))
        .ok_or_else(|| Error::invalid("this user has no home directory. Set XDG_STATE_HOME."))
}

/// The socket that `BLOCKD_SOCKET` names, if it is set.
pub fn socket_from_env() -> Option<PathBuf> {
    env::var_os("BLOCKD_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The socket that clients use unless they are given one.
pub fn default_socket() -> Result<PathBuf> {
    socket_from_env().map_or_else(|| Ok(default_dir()?.join(SOCKET_FILE)), Ok)
}

/// No shell expands the `~` in a config file, in `--dir=~/data` or in a program's string.
pub(crate) fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
