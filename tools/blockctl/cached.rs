//! The cached functions in `ls`.

use std::time::Duration;

use blockd::{Client, FunctionInfo, Result, types::units::show_size};

use crate::{output, text};

fn functions(client: &Client, prefix: &str) -> Result<Vec<FunctionInfo>> {
    let mut functions = client.cached_functions()?;
    functions.retain(|info| info.function.starts_with(prefix));
    Ok(functions)
}

/// `ls --cached`.
pub fn run(client: &Client, prefix: &str, json: bool) -> Result<()> {
    let functions = functions(client, prefix)?;
    if json { output::print_json(&functions) } else { output::print(table(&functions)) }
}

/// Follows the names with the functions, if there are any.
pub fn append(client: &Client, prefix: &str) -> Result<()> {
    let functions = functions(client, prefix)?;
    if functions.is_empty() { Ok(()) } else { output::print(format!("\n{}", table(&functions))) }
}

fn table(functions: &[FunctionInfo]) -> String {
    let rows = functions.iter().map(|info| {
        let saved = match Duration::from_millis(info.saved_ms) {
            short if short.as_secs() < 60 => format!("{:.1}s", short.as_secs_f64()),
            long => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
        };
        let (entries, hits) = (text::number(info.entries), text::number(info.hits));
        [info.function.clone(), entries, show_size(info.size), hits, saved]
    });
    text::table(["FUNCTION", "ENTRIES", "SIZE", "HITS", "SAVED"], &[1, 2, 3, 4], rows)
}
