//! What the name of a flag or variable says about its value.

/// In lower case, whether it is written `API_KEY`, `--api-key` or `apiKey`.
pub(crate) fn words(label: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower) = (String::new(), false);
    for c in label.chars() {
        if c.is_ascii_uppercase() && follows_lower {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        follows_lower = c.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// `among` is a list of words with spaces between them.
pub(crate) fn has_word(label: &str, among: &str) -> bool {
    words(label).iter().any(|word| among.split(' ').any(|known| known == word))
}

pub(crate) fn ends_in(label: &str, among: &str) -> bool {
    words(label).last().is_some_and(|word| among.split(' ').any(|known| known == word))
}

pub(crate) fn names_a_secret(label: &str) -> bool {
    const ENDINGS: &str =
        "token secret secrets password passwd passphrase key credential credentials cookie pass auth";
    words(label).iter().any(|word| ENDINGS.split(' ').any(|ending| word.ends_with(ending)))
        || has_word(label, "keys pwd pw pin otp pat authorization bearer jwt creds signature webhook")
}

pub(crate) fn names_a_path(label: &str) -> bool {
    ends_in(
        label,
        "path paths dir dirs directory directories folder folders file root repo repository pythonpath",
    )
}
