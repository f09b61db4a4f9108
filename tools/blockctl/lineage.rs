//! `lineage`.

use blockd::{Client, Result};

use crate::{output, values};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Tree,
    Dot,
    Mermaid,
    Svg,
}

pub fn run(client: &Client, name: &str, format: Format, json: bool) -> Result<()> {
    let lineage = client.dataset(name).map_err(values::suggest_ls)?.lineage()?;
    if json {
        return output::print_json(&lineage);
    }
    output::print(match format {
        Format::Tree => lineage.to_string(),
        Format::Dot => lineage.to_dot(),
        Format::Mermaid => lineage.to_mermaid(),
        Format::Svg => lineage.to_svg(),
    })
}
