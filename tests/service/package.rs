//! The .deb, installed in a root that is thrown away.

use std::{path::Path, process::Command};

use crate::support::*;

#[test]
fn package_installs_serves_its_group_and_leaves_the_data_when_removed() {
    if !is_root() {
        return;
    }
    if !Command::new("unshare").args(["--mount", "true"]).status().unwrap().success() {
        return eprintln!("skipped: this process may not make a mount namespace");
    }
    let (site, root) = (Site::new(), Path::new(ROOT));
    let mut build = Command::new(root.join("tools/deb/build"));
    let deb = succeeds(
        build.args([site.path(""), site.path("")]).env("DPKG_DEB_COMPRESSOR_TYPE", "none"),
    );
    let mut install = site.command("unshare --mount --net --pid --fork --kill-child bash");
    let said = succeeds(install.arg(root.join("tests/service/package.sh")).arg(deb.trim()));
    assert!(said.ends_with("all is well\n"), "{said}");
}
