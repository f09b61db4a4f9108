//! Who may use the daemon, and the directories that its group must be able to enter.

use std::{
    fs::{self, Permissions},
    io,
    os::{
        fd::BorrowedFd,
        unix::fs::{MetadataExt, PermissionsExt, chown},
    },
    path::Path,
};

use rustix::{fs::XattrFlags, process::geteuid};

use crate::{
    shm::process,
    types::{Context, Error, ErrorKind, Result},
};

const GROUP_ENTERS: u32 = 0o010;
const GROUP_WRITES: u32 = 0o070;

/// Goes by the socket's credentials, whatever its mode has been changed to.
pub fn check(socket: BorrowedFd, user: u32, group: Option<u32>) -> Result<()> {
    let owner = geteuid().as_raw();
    let why = match group {
        _ if user == owner => return Ok(()),
        Some(group) if user == 0 || process::peer_groups(socket)?.contains(&group) => return Ok(()),
        Some(group) => format!(
            "this daemon serves only the group {}, and you, user {user}, are not in it. Join it, \
             and log in again.",
            uzers::get_group_by_gid(group)
                .map_or(group.to_string(), |group| group.name().display().to_string())
        ),
        None => format!(
            "this daemon serves only user {owner}, and you are user {user}. Start your own."
        ),
    };
    Err(Error::new(ErrorKind::Unavailable, why))
}

/// Gives the group these permissions on a file of the daemon's.
pub fn grant(path: &Path, group: u32, permissions: u32) -> Result<()> {
    let give = || {
        let found = fs::metadata(path)?;
        // The system unit forbids chown and the set-id bits, and runs the daemon in the group.
        let kept = if found.gid() == group { 0o1777 } else { 0o1707 };
        if found.gid() != group {
            chown(path, None, Some(group)).map_err(|cause| {
                io::Error::other(format!("{cause}. Make the daemon's user a member of the group; under systemd, set Group=."))
            })?;
        }
        if found.gid() != group || found.mode() & permissions != permissions {
            fs::set_permissions(path, Permissions::from_mode(found.mode() & kept | permissions))?;
        }
        Ok::<_, io::Error>(())
    };
    give().context(|| format!("cannot open {} to group {group}", path.display()))
}

/// Makes a directory that the group can enter. Of those that exist, only the data directory and
/// what is in it are the daemon's to change. Returns whether `path` is the daemon's.
pub fn make_way(path: &Path, data: &Path, group: u32) -> Result<bool> {
    let is_ours = |dir: &&Path| dir.starts_with(data) || !dir.exists();
    let ours: Vec<_> = path.ancestors().take_while(is_ours).collect();
    fs::create_dir_all(path).context(|| format!("cannot make {}", path.display()))?;
    ours.iter().try_for_each(|dir| grant(dir, group, GROUP_ENTERS))?;
    Ok(!ours.is_empty())
}

/// Clients write checkpoints themselves. Whatever their umask, the other members must be able to
/// read those, and the daemon to delete them.
pub fn share_checkpoints(automatic: &Path, data: &Path, group: u32) -> Result<()> {
    let parent = automatic.parent().unwrap_or(automatic);
    let parent = make_way(parent, data, group)?.then_some(parent);
    make_way(automatic, data, group)?;
    for dir in parent.into_iter().chain([automatic]) {
        grant(dir, group, GROUP_WRITES)?;
        let acl = default_acl(geteuid().as_raw(), group);
        let set = rustix::fs::setxattr(dir, "system.posix_acl_default", &acl, XattrFlags::empty());
        set.map_err(|cause| {
            Error::invalid(format!(
                "cannot share {} with the group: {cause}. Choose a --checkpoint-dir on a file \
                 system that has POSIX ACLs.",
                dir.display()
            ))
        })?;
    }
    Ok(())
}

/// `u::rwx,u:USER:rwx,g::-,g:GROUP:rwx,m::rwx,o::-`, laid out as in `linux/posix_acl_xattr.h`.
fn default_acl(user: u32, group: u32) -> Vec<u8> {
    const VERSION: u32 = 2;
    let entries: [(u16, u16, u32); 6] = [
        (0x01, 7, !0),
        (0x02, 7, user),
        (0x04, 0, !0),
        (0x08, 7, group),
        (0x10, 7, !0),
        (0x20, 0, !0),
    ];
    let entries = entries.into_iter().flat_map(|(tag, permissions, id)| {
        tag.to_le_bytes().into_iter().chain(permissions.to_le_bytes()).chain(id.to_le_bytes())
    });
    VERSION.to_le_bytes().into_iter().chain(entries).collect()
}
