//! Prints each figure beside its peer and its target.

use blockd::types::units::show_size;

pub fn show_seconds(seconds: f64) -> String {
    match seconds {
        ..1e-6 => format!("{:.0} ns", seconds * 1e9),
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

fn line(work: &str, ours: &str, beside: &str, ratio: &str, target: &str) {
    println!("{work:<52} {ours:>10}  {beside:<36} {ratio:>7}  {target}");
}

fn verdict(target: String, met: bool) -> String {
    format!("{target} {}", if met { "met" } else { "MISSED" })
}

pub fn header() {
    line("work", "blockd", "beside", "speed", "target");
}

/// The speed is the peer's time over ours.
pub fn versus(work: &str, ours: f64, peer: &str, theirs: f64, target: Option<f64>) {
    let speed = theirs / ours;
    let target = target.map(|target| verdict(format!("{target}x"), speed >= target));
    let beside = format!("{peer} {}", show_seconds(theirs));
    line(work, &show_seconds(ours), &beside, &format!("{speed:.2}x"), &target.unwrap_or_default());
}

pub fn seconds_under(work: &str, ours: f64, limit: f64) {
    line(
        work,
        &show_seconds(ours),
        "",
        "",
        &verdict(format!("under {}", show_seconds(limit)), ours < limit),
    );
}

pub fn bytes_under(work: &str, ours: u64, limit: u64) {
    line(
        work,
        &show_size(ours),
        "",
        "",
        &verdict(format!("under {}", show_size(limit)), ours < limit),
    );
}
