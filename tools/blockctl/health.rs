//! `verify` of the running store, `doctor` and `reload`.

use blockd::{
    Client, Error, Result,
    types::{
        Verdict,
        progress::{self, Total},
        units::show_size,
    },
};

use crate::{output, text};

pub fn verify(client: &Client, json: bool) -> Result<()> {
    let tiers = client.stats()?.tiers;
    let total = Total::Bytes(tiers.off_heap.stored + tiers.disk.stored);
    let scrub = progress::show("verifying", total, |bar| client.scrub(|at| bar.set_position(at)))?;
    let copies = if scrub.copies == 1 { "copy" } else { "copies" };
    let checked = format!("{} {copies}, {}", text::number(scrub.copies), show_size(scrub.bytes));
    if json {
        output::print_json(&scrub)?;
    } else if scrub.damage.is_empty() {
        output::print(format!("intact: {checked}, off-heap and on disk"))?;
    } else {
        let rows =
            scrub.damage.iter().map(|it| [it.of.clone(), it.tier.to_string(), it.problem.clone()]);
        output::print(text::table(["DAMAGED", "TIER", "PROBLEM"], &[], rows))?;
    }
    match scrub.damage.len() as u64 {
        0 => Ok(()),
        count => Err(Error::corrupt(format!("{} damaged of {checked}", text::number(count)))),
    }
}

pub fn doctor(client: &Client, json: bool) -> Result<()> {
    let findings = client.doctor()?;
    if json {
        output::print_json(&findings)?;
    }
    for finding in findings.iter().filter(|_| !json) {
        let verdict = match finding.verdict {
            Verdict::Fine => "ok",
            Verdict::Slow => "SLOW",
            Verdict::Danger => "DANGER",
        };
        output::print(format!("{verdict:8}{}: {}", finding.topic, text::escape(&finding.found)))?;
        finding.remedy.iter().try_for_each(|remedy| output::print(format!("{:8}{remedy}", "")))?;
    }
    match findings.iter().filter(|finding| finding.verdict == Verdict::Danger).count() as u64 {
        0 => Ok(()),
        count => Err(Error::invalid(format!("found {} to mend", text::counted(count, "danger")))),
    }
}

pub fn reload(client: &Client) -> Result<()> {
    let notes = progress::during("reloading", || client.reload())?;
    notes.iter().try_for_each(|note| output::print(text::escape(note)))
}
