//! A config file.

use blockd::{Result, daemon::parse_config};

pub fn run(input: &[u8]) -> Result<()> {
    let options = parse_config(input).inspect_err(|error| {
        let is_plain = |c: char| c == '\n' || !c.is_control();
        assert!(error.message().chars().all(is_plain), "it could garble a terminal: {error:?}");
    })?;
    // A file may also be in UTF-16, where these bytes are no comment.
    if str::from_utf8(input).is_ok() {
        let commented = parse_config(&[input, b"\n# A comment.\n"].concat());
        assert_eq!(format!("{:?}", commented.unwrap()), format!("{options:?}"));
    }
    Ok(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "dir = '~/data'\nsocket = \"/run/blockd.sock\"\ngroup = 'staff'\n",
        "memory = '4 GiB'\noff_heap = \"1.5GB\"\ndisk = '20g'\nttl = '2h 30m'\n",
        "off_heap_dir = 'fast'\ncheckpoint_dir = \"caf\\u00e9\"\nlog_level = 'warn' # quiet\n",
        "listen = '127.0.0.1:7070'\npeer = ['[::1]:7071', 'b.invalid:7070']\ntls_dir = 'keys'\n",
        "metrics = '127.0.0.1:9100'\n",
    ];
    seeds.map(Into::into).into()
}
