//! Socket paths of any length.

use std::{io, os::fd::AsRawFd, path::Path};

use rustix::{
    fs::{Mode, OFlags},
    net::SocketAddrUnix,
};

/// Calls `act` with an address for `path`. An address holds only 107 bytes, so a longer path is
/// reached through a descriptor of its directory.
pub fn with_address(
    path: &Path,
    act: impl FnOnce(&SocketAddrUnix) -> rustix::io::Result<()>,
) -> io::Result<()> {
    match (SocketAddrUnix::new(path), path.parent().zip(path.file_name())) {
        (Err(rustix::io::Errno::NAMETOOLONG), Some((directory, name))) => {
            let directory =
                rustix::fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            let short = Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name);
            Ok(act(&SocketAddrUnix::new(short)?)?)
        }
        (address, _) => Ok(act(&address?)?),
    }
}
