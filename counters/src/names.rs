//! Says what a mistyped name may have meant.

/// The error for a name that is not among `known`.
pub fn unknown(name: &str, known: impl IntoIterator<Item = String>) -> String {
    let wanted = name.to_lowercase();
    let mut ranked: Vec<_> = known
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&wanted, &candidate), candidate))
        .collect();
    ranked.sort();
    let nearest: Vec<_> = ranked.into_iter().take(3).map(|(_, candidate)| candidate).collect();
    format!("there is no counter {name}; the nearest are {}", nearest.join(", "))
}
