//! Request rules and the scrubber, against simple models. Every case is enumerated.

use std::sync::Arc;

use fence_core::allowfile;
use fence_core::request::{Action, Asked, Path};
use fence_core::rule::Rule;
use fence_core::secret::{Binding, Echoes, Frames, Scrubber, Secret};

const VALUE: &str = "sk-abab+Zq7/4mXv9";
const PLACEHOLDER: &str = "fence-K-placeholder";

fn echoes() -> Arc<Echoes> {
    let secret = Secret::new(Binding::parse("K@a.test").unwrap(), VALUE.as_bytes());
    Arc::new(Echoes::new(&[secret.unwrap()]))
}

/// Every sequence of up to `most` of the words.
fn sequences<'a>(words: &[&'a str], most: usize) -> Vec<Vec<&'a str>> {
    let mut all = vec![vec![]];
    for at in 0.. {
        let Some(start) = all.get(at).filter(|it| it.len() < most).cloned() else {
            break;
        };
        all.extend(words.iter().map(|word| [&start[..], &[*word]].concat()));
    }
    all
}

fn model(pattern: &[&str], path: &[&str]) -> bool {
    fn segment(pattern: &str, text: &str) -> bool {
        match pattern.split_once('*') {
            None => pattern == text,
            Some((head, tail)) => (text.strip_prefix(head))
                .is_some_and(|rest| (0..=rest.len()).any(|at| segment(tail, &rest[at..]))),
        }
    }
    match (pattern, path) {
        (["**", rest @ ..], _) => (0..=path.len()).any(|at| model(rest, &path[at..])),
        ([first, rest @ ..], [own, others @ ..]) => segment(first, own) && model(rest, others),
        _ => pattern.is_empty() && path.is_empty(),
    }
}

#[test]
fn patterns_match_as_the_model_does_and_read_back() {
    let paths = sequences(&["a", "aba", "b"], 4);
    for pattern in sequences(&["a", "*", "**", "a*a", "*b*"], 3) {
        let rule = Rule::parse(&format!("GET https://a.test/{}", pattern.join("/"))).unwrap();
        assert_eq!(Rule::parse(&rule.to_string()).as_ref(), Ok(&rule));
        for path in &paths {
            let asked = Asked::new("GET", &format!("/{}", path.join("/")), Action::Plain);
            let covers = rule.request().unwrap().covers(&asked, false);
            assert_eq!(covers, Ok(model(&pattern, path)), "{rule} and {path:?}");
        }
    }
}

#[test]
fn a_normal_path_stays_as_it_is_and_its_suggested_rule_covers_it() {
    let name = fence_core::name::Name::parse("a.test").unwrap();
    let pieces = ["/", ".", "a", "%2e", "%25", "*", ",'", "%C3%A9", "%20", "{"];
    for pieces in sequences(&pieces, 4) {
        let asked = Asked::new("ODD", &format!("/{}", pieces.concat()), Action::Plain);
        let Ok(path) = &asked.path else { continue };
        assert_eq!(Path::normalise(path.as_sent()).as_ref(), Ok(path));
        let rule = asked
            .narrowest_rule(&name, 443)
            .unwrap_or_else(|| panic!("{path:?}"));
        let words = allowfile::split(&rule.to_string()).unwrap();
        assert_eq!(Rule::parse(&words[0].text).as_ref(), Ok(&rule));
        assert_eq!(
            rule.request().unwrap().covers(&asked, false),
            Ok(true),
            "{rule}"
        );
    }
}

#[test]
fn a_method_binds_to_the_url_after_it() {
    let text = "a.test GET\thttps://b.test/x, '!PUT https://b.test' POST \"https://b.test/y\" # c\nnexus https://c.test !delete https://c.test";
    let words = allowfile::split(text)
        .unwrap()
        .into_iter()
        .map(|it| it.text);
    assert_eq!(
        Vec::from_iter(words).join("|"),
        "a.test|GET https://b.test/x|!PUT https://b.test|POST https://b.test/y|nexus|https://c.test|!delete https://c.test"
    );
}

#[test]
fn a_value_is_replaced_however_it_is_cut_and_wherever_the_host_pauses() {
    let text = format!("sk-ab{VALUE}{VALUE} x{VALUE}\nsk-aba");
    for (first, second) in (0..=text.len()).flat_map(|b| (0..=b).map(move |a| (a, b))) {
        for pauses in [false, true] {
            let (mut scrubber, mut out) = (Scrubber::new(echoes()), Vec::new());
            for piece in [&text[..first], &text[first..second], &text[second..]] {
                out.extend(scrubber.push(piece.as_bytes()));
                out.extend(if pauses { scrubber.pause() } else { Vec::new() });
            }
            out.extend(scrubber.finish());
            assert_eq!(
                String::from_utf8(out).unwrap(),
                text.replace(VALUE, PLACEHOLDER)
            );
        }
    }
}

#[test]
fn the_longest_value_wins_among_few_secrets_or_very_many() {
    // So many have too many starts for the fast search.
    for count in [1, 200] {
        let values = (0..count).map(|it| format!("{it:03}-abab+Zq7/4mXv9"));
        let values: Vec<_> = values.flat_map(|it| [it.clone(), it + "-more"]).collect();
        let secret = |(number, value): (usize, &String)| {
            let binding = Binding::parse(&format!("K{number}@a.test")).unwrap();
            Secret::new(binding, value.as_bytes()).unwrap()
        };
        let secrets: Vec<_> = values.iter().enumerate().map(secret).collect();
        let stand_ins = secrets.iter().map(|it| it.binding.placeholder());
        let text = values.join("000-ab");
        assert_eq!(
            String::from_utf8_lossy(&Echoes::new(&secrets).scrub(text.as_bytes())),
            stand_ins.collect::<Vec<_>>().join("000-ab")
        );
    }
}

#[test]
fn long_reads_come_out_the_same_with_or_without_a_copy() {
    let mut uncopied = 0;
    for filler in ["a", " "].map(|it| it.repeat(5000)) {
        for text in [
            format!("{filler}{VALUE}{filler}"),
            format!("{filler}{VALUE}{VALUE}sk-ab{filler}{VALUE}"),
        ] {
            for cut in filler.len() - 100..filler.len() + 100 {
                let (mut copying, mut scrubber) =
                    (Scrubber::new(echoes()), Scrubber::new(echoes()));
                for piece in [&text.as_bytes()[..cut], &text.as_bytes()[cut..]] {
                    let (first, then) = scrubber.push_in_place(piece);
                    uncopied += then.len();
                    assert_eq!([&first, &piece[then]].concat(), copying.push(piece));
                }
                assert_eq!(scrubber.finish(), copying.finish());
            }
        }
    }
    assert!(uncopied > 0);
}

#[test]
fn held_back_bytes_reveal_almost_nothing_of_the_secret() {
    let echoes = echoes();
    let after = |guess: &str| {
        let mut scrubber = Scrubber::new(echoes.clone());
        let at_once = scrubber.push(format!("line\n{guess}").as_bytes());
        (at_once, scrubber.pause().len())
    };
    assert_eq!(after("data: x\n\n").0, b"line\ndata: x\n\n");
    assert_eq!(after("sk-x"), (b"line\n".to_vec(), 4));
    for len in 1..=8 {
        assert_eq!(after(&VALUE[..len]), (b"line\n".to_vec(), 0));
    }
    // The hints are spent, so a wrong guess now looks like a right one.
    assert_eq!(after("sk-abab+x"), after(&VALUE[..9]));
}

#[test]
fn frames_keep_their_messages_however_they_are_cut() {
    let frame = |first: u8, payload: &str| match payload.len() {
        len @ ..126 => [&[first, len as u8], payload.as_bytes()].concat(),
        len => [
            &[first, 126][..],
            &(len as u16).to_be_bytes(),
            payload.as_bytes(),
        ]
        .concat(),
    };
    let long = format!("{} {VALUE}", "x".repeat(110));
    let sent = [
        frame(0x01, &VALUE[..5]),
        frame(0x89, VALUE),
        frame(0x80, &VALUE[5..]),
        frame(0x82, &long),
        frame(0x81, ""),
    ]
    .concat();
    for size in 1..=sent.len() {
        let mut frames = Frames::new(echoes());
        let out: Vec<_> = sent
            .chunks(size)
            .flat_map(|it| frames.push(it).unwrap())
            .collect();
        let (mut rest, mut got) = (&out[..], String::new());
        while let [first, len, after @ ..] = rest {
            let (len, after) = match len {
                126 => (usize::from(after[1]), &after[2..]),
                _ => (usize::from(*len), after),
            };
            got.extend((first & 15 != 0).then(|| format!("{}<", first & 15)));
            got += str::from_utf8(&after[..len]).unwrap();
            got.extend((first & 0x80 != 0).then_some('>'));
            rest = &after[len..];
        }
        assert_eq!(
            got,
            format!("9<{VALUE}>1<{VALUE}>2<{long}>1<>").replace(VALUE, PLACEHOLDER)
        );
    }
    assert!(
        Frames::new(echoes())
            .push(&frame(0xc1, "compressed"))
            .is_err()
    );
}
