//! Stops each system call that changes a file, in this thread's children, and asks what to do.
//!
//! The kernel does the stopping, by seccomp, so it catches RocksDB's calls and raw ones alike.

use std::{
    fs::{self, File},
    mem,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use libc::{c_long, seccomp_notif, seccomp_notif_resp, sock_filter};
use rustix::event::{PollFd, PollFlags, poll};

/// How a call names its file.
#[derive(Clone, Copy)]
enum Subject {
    Descriptor,
    /// A path in the first argument.
    Path,
    /// A path in the second, from the directory in the first.
    PathAt,
}

const CALLS: &[(c_long, &str, Subject)] = &[
    (libc::SYS_write, "write", Subject::Descriptor),
    (libc::SYS_writev, "write", Subject::Descriptor),
    (libc::SYS_pwrite64, "write", Subject::Descriptor),
    (libc::SYS_pwritev, "write", Subject::Descriptor),
    (libc::SYS_fsync, "sync", Subject::Descriptor),
    (libc::SYS_fdatasync, "sync", Subject::Descriptor),
    (libc::SYS_fallocate, "allocate", Subject::Descriptor),
    (libc::SYS_ftruncate, "truncate", Subject::Descriptor),
    (libc::SYS_openat, "create", Subject::PathAt),
    (libc::SYS_mkdirat, "mkdir", Subject::PathAt),
    (libc::SYS_linkat, "link", Subject::PathAt),
    (libc::SYS_renameat2, "rename", Subject::PathAt),
    (libc::SYS_unlinkat, "remove", Subject::PathAt),
    #[cfg(target_arch = "aarch64")]
    (38, "rename", Subject::PathAt),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, "mkdir", Subject::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, "link", Subject::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, "rename", Subject::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, "remove", Subject::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, "remove", Subject::Path),
];

const RECEIVE: libc::Ioctl = 0xC050_2100_u32 as _;
const SEND: libc::Ioctl = 0xC018_2101_u32 as _;

#[derive(Clone, Debug)]
pub struct Step {
    pub action: &'static str,
    pub path: PathBuf,
    pub thread: u32,
}

pub enum Verdict {
    Allow,
    Fail(i32),
    /// The call waits until its process is killed.
    Hold,
}

type Judge = Box<dyn FnMut(&Step) -> Verdict + Send>;

pub struct Interceptor(Arc<Mutex<Option<Judge>>>);

impl Interceptor {
    /// It lasts as long as the thread and its children. There is none if the kernel refuses.
    pub fn install() -> Option<Self> {
        let (judge, (sender, receiver)) = (Arc::<Mutex<_>>::default(), mpsc::channel());
        let shared = judge.clone();
        // It starts first, so that its own calls are not stopped.
        thread::spawn(move || receiver.recv().map(|listener| supervise(listener, &shared)));
        sender.send(add_filter()?).unwrap();
        Some(Self(judge))
    }

    /// Has `judge` decide each step on a file under `root`, but for those on logs of messages.
    pub fn arm(&self, root: PathBuf, mut judge: impl FnMut(&Step) -> Verdict + Send + 'static) {
        *self.0.lock().unwrap() = Some(Box::new(move |step| {
            let name = step.path.file_name().unwrap_or_default().to_string_lossy();
            let is_state = !name.starts_with("LOG") && name != "blockd.log";
            if is_state && step.path.starts_with(&root) { judge(step) } else { Verdict::Allow }
        }));
    }

    pub fn disarm(&self) {
        let _dropped_after_unlock = self.0.lock().unwrap().take();
    }
}

fn add_filter() -> Option<OwnedFd> {
    let instruction =
        |code: u32, k: u32, jt: usize| sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let mut program = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (position, &(number, ..)) in CALLS.iter().enumerate() {
        program.push(instruction(
            libc::BPF_JMP | libc::BPF_JEQ,
            number as u32,
            CALLS.len() - position,
        ));
    }
    let verdicts = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF];
    program.extend(verdicts.map(|verdict| instruction(libc::BPF_RET, verdict, 0)));
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).ok()?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel copies the program, and what it returns is a new descriptor or negative.
    unsafe {
        let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter);
        (listener >= 0).then(|| OwnedFd::from_raw_fd(listener as i32))
    }
}

fn supervise(listener: OwnedFd, judge: &Mutex<Option<Judge>>) {
    loop {
        let mut ready = [PollFd::new(&listener, PollFlags::IN)];
        if poll(&mut ready, None).is_ok() && ready[0].revents().contains(PollFlags::HUP) {
            return;
        }
        // SAFETY: it is all integers, and the kernel wants it zeroed.
        let mut call: seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`. It fails if the caller has died.
        if unsafe { libc::ioctl(listener.as_raw_fd(), RECEIVE, &raw mut call) } != 0 {
            continue;
        }
        let verdict = judge.lock().unwrap().as_mut().and_then(|judge| Some(judge(&step(&call)?)));
        let (error, flags) = match verdict.unwrap_or(Verdict::Allow) {
            Verdict::Allow => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Verdict::Fail(errno) => (-errno, 0),
            Verdict::Hold => continue,
        };
        let answer = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(listener.as_raw_fd(), SEND, &raw const answer) };
    }
}

fn step(call: &seccomp_notif) -> Option<Step> {
    let (thread, arguments) = (call.pid, call.data.args);
    let &(_, action, subject) = CALLS.iter().find(|known| known.0 == c_long::from(call.data.nr))?;
    let opened = || fs::read_link(format!("/proc/{thread}/fd/{}", arguments[0] as i32)).ok();
    let text = |address: u64| {
        let mut bytes = [0; 512];
        File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
        Some(PathBuf::from(str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()?))
    };
    let path = match subject {
        _ if action == "create" && arguments[2] as i32 & libc::O_CREAT == 0 => return None,
        Subject::Descriptor => opened()?,
        Subject::Path => text(arguments[0])?,
        Subject::PathAt => opened().unwrap_or_default().join(text(arguments[1])?),
    };
    Some(Step { action, path, thread })
}
