//! Matching the names of fields and columns.

/// A name without its letter case and spacing: `Order ID`, `order_id` and `orderId` are alike.
pub fn loose_name(name: &str) -> String {
    let kept = name.chars().filter(|letter| !letter.is_whitespace() && !matches!(letter, '_' | '-'));
    // `_id` and `id` are often two fields.
    name.chars().take_while(|letter| *letter == '_').chain(kept.flat_map(char::to_lowercase)).collect()
}

/// The index of `wanted` among `names`: as it is spelled, or else of the only one that is spelled alike.
pub fn find<'a>(names: impl Iterator<Item = &'a String> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = loose_name(wanted);
        let mut alike = names.enumerate().filter(|(_, name)| loose_name(name) == wanted);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}
