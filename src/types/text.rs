//! Users' text, as messages and terminals show it.

/// Comparing spellings takes quadratic time, and nothing this long is a slip of the finger.
const MAX_MISSPELT_BYTES: usize = 64;

/// Whether a terminal would act on the character: by moving, recolouring or reordering text.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, as in `\n` and `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// JSON or TOML with the control characters that their strings allow spelt out too.
pub fn escape_in_strings(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c != '\n' && is_control(c) {
            true => safe.push_str(&format!("\\u{:04x}", c as u32)),
            false => safe.push(c),
        }
    }
    safe
}

/// At most `max_chars` characters, the last being `…` if some were left out.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.chars().nth(max_chars) {
        Some(_) => text.chars().take(max_chars - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// The choice that `typed` was most likely meant to be, in any case, if one is close.
pub(crate) fn nearest<T: AsRef<str>>(
    typed: &str,
    choices: impl IntoIterator<Item = T>,
) -> Option<T> {
    let typed = Some(typed).filter(|typed| typed.len() <= MAX_MISSPELT_BYTES)?.to_lowercase();
    let likeness = |choice: &T| strsim::jaro_winkler(&typed, &choice.as_ref().to_lowercase());
    let scored = choices.into_iter().map(|choice| (likeness(&choice), choice));
    let best = scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, choice)| choice)
}
