//! Dealings with processes that Rust has no safe call for.

use std::{
    io,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::process::Pid;

/// Makes the command's process nobody's child, in a session of its own and with none of this
/// process's descriptors but its standard streams. The `Child` is a go-between that exits at once.
pub fn detach(command: &mut Command) {
    let detach = || {
        rustix::process::setsid()?;
        // SAFETY: these are bare system calls, as befits the time between fork and exec. The raw
        // `clone` forks without running the fork handlers a second time.
        unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            match libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0_usize, 0_usize, 0_usize, 0_usize)
            {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                _ => libc::_exit(0),
            }
        }
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(detach) };
}

/// Ends the process without running C++ destructors under RocksDB's live threads.
#[cfg(feature = "daemon")]
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Keeps the heap near what is in use, however many threads there are.
#[cfg(feature = "daemon")]
pub fn bound_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` only sets parameters of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 4);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// Gives the heap's free pages back to the system.
#[cfg(feature = "daemon")]
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The user at the other end of a socket, and its process. One in another PID namespace has no id
/// here, which rustix's own call cannot express.
pub fn peer(socket: BorrowedFd) -> io::Result<(u32, Option<Pid>)> {
    let [pid, uid, _] = credentials(socket)?;
    Ok((uid, Pid::from_raw(pid as i32)))
}

/// The groups that the other end of a socket was in when it connected.
#[cfg(feature = "daemon")]
pub fn peer_groups(socket: BorrowedFd) -> io::Result<Vec<u32>> {
    /// Linux's `NGROUPS_MAX`.
    const MAX_GROUPS: usize = 65_536;
    let mut groups = vec![0; MAX_GROUPS];
    let count = socket_option(socket, libc::SO_PEERGROUPS, &mut groups)?;
    groups.truncate(count);
    groups.push(credentials(socket)?[2]);
    Ok(groups)
}

/// A `ucred`: the process, the user and the group.
fn credentials(socket: BorrowedFd) -> io::Result<[u32; 3]> {
    let mut ids = [0; 3];
    socket_option(socket, libc::SO_PEERCRED, &mut ids).map(|_| ids)
}

/// Returns how much of `out` was filled.
fn socket_option(socket: BorrowedFd, option: i32, out: &mut [u32]) -> io::Result<usize> {
    let mut len = size_of_val(out) as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), out.as_mut_ptr().cast());
    // SAFETY: `out` points to `len` writable bytes.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, option, out, &raw mut len) } {
        0 => Ok(len as usize / size_of::<u32>()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether the other end of a socket has yet to read something that was sent to it.
#[cfg(feature = "daemon")]
pub fn has_unread(socket: BorrowedFd) -> io::Result<bool> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one `int`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } {
        0 => Ok(bytes > 0),
        _ => Err(io::Error::last_os_error()),
    }
}
