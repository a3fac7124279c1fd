//! Reads `Authentication-Results` (RFC 8601), parts of which repeat what the sender chose.

/// Whether the header is from our own server, and says that the mail is from `domain`: by DMARC, or, where DMARC has
/// not failed, by a DKIM signature or an SPF check of exactly that domain.
pub fn vouches(header: &str, authserv_id: &str, domain: &str) -> bool {
    let clauses = clauses(&header.to_lowercase());
    let Some((server, results)) = clauses.split_first() else { return false };
    let says = |clause: &Vec<String>, result: &str| clause.first().is_some_and(|word| word == result);
    let passes = |result: &str, property: &str| {
        let values = results.iter().filter(|clause| says(clause, result)).flatten();
        values.filter_map(|word| word.strip_prefix(property)).any(|value| super::domain(value) == domain)
    };
    server.first().is_some_and(|id| id.eq_ignore_ascii_case(authserv_id))
        && !results.iter().any(|clause| says(clause, "dmarc=fail"))
        && (passes("dmarc=pass", "header.from=")
            || passes("dkim=pass", "header.d=")
            || passes("dkim=pass", "header.i=")
            || passes("spf=pass", "smtp.mailfrom="))
}

/// The words of each clause, without comments. Nothing within quotes ends a word or a clause.
fn clauses(header: &str) -> Vec<Vec<String>> {
    let (mut clauses, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let (mut comments, mut is_quoted) = (0usize, false);
    let mut chars = header.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' if is_quoted || comments > 0 => word.extend(chars.next().filter(|_| is_quoted)),
            '"' if comments == 0 => is_quoted = !is_quoted,
            _ if is_quoted => word.push(c),
            '(' => comments += 1,
            ')' if comments > 0 => comments -= 1,
            _ if comments > 0 => {}
            _ if c == ';' || c.is_whitespace() => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                clauses.extend((c == ';').then(|| std::mem::take(&mut words)));
            }
            _ => word.push(c),
        }
    }
    words.push(word);
    clauses.push(words);
    clauses
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_pass_for_the_very_domain_vouches() {
        for (header, expected) in [
            ("MX.example 1;\r\n\tDMARC=pass (p=NONE) header.from=Team.example", true),
            ("mx.example; dkim=pass header.i=@team.example header.s=a; spf=none", true),
            ("mx.example; dkim=pass (2048-bit key) header.d=\"team.example\"", true),
            ("mx.example; spf=pass (a; b) smtp.mailfrom=ada@team.example", true),
            ("other.example; dmarc=pass header.from=team.example", false),
            ("mx.example.else.example; dmarc=pass header.from=team.example", false),
            ("mx.example; dkim=pass header.d=else.example; spf=fail smtp.mailfrom=team.example", false),
            ("mx.example; dkim=pass header.d=myteam.example", false),
            ("mx.example; spf=pass smtp.mailfrom=\"a@team.example\"@else.example smtp.helo=team.example", false),
            ("mx.example; spf=pass smtp.mailfrom=team.example; dmarc=fail header.from=team.example", false),
            ("mx.example; none", false),
            ("", false),
        ] {
            assert_eq!(vouches(header, "mx.example", "team.example"), expected, "{header}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_the_sender_chose_never_vouches(chosen in "([ ;()\"\\\\]|; dmarc=pass header.from=team.example ){0,8}") {
            let escaped = |special: &str| String::from_iter(chosen.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])));
            let header = format!("mx.example; spf=pass ({}) smtp.mailfrom=\"{}\"@else.example", escaped("()\\"), escaped("\"\\"));
            prop_assert!(!vouches(&header, "mx.example", "team.example"), "{header}");
        }
    }
}
