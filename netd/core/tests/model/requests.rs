//! Requests to an inspected host: every combination of these parts.

use fence_core::inspected::Inspected;
use fence_core::judge::Site;
use fence_core::policy::Policy;
use fence_core::rule::Rule;
use fence_core::secret::{Binding, Secret};
use fence_core::why::explain;

const VALUE: &str = "Bearer the-real-value";
const PLACEHOLDER: &str = "Bearer fence-KEY-placeholder";
const RULES: [&str; 2] = ["GET https://a.test/open/**", "!https://a.test/open/shut"];
/// As sent, and as a server reads it, if all agree.
const PATHS: [(&str, Option<&str>); 5] = [
    ("/open/x", Some("/open/x")),
    ("/other/../open//x", Some("/open/x")),
    ("/open/../other", Some("/other")),
    ("/open/SHUT", Some("/open/SHUT")),
    ("/open/%2e%2e/other", None),
];
const HEADERS: [(&str, &str); 8] = [
    ("accept", "*/*"),
    ("host", "b.test"),
    ("x-forwarded-host", "b.test"),
    ("x_http_method_override", "DELETE"),
    ("transfer-encoding", "gzip"),
    ("content-length", "5"),
    ("authorization", PLACEHOLDER),
    ("authorization", "Bearer another"),
];

#[derive(Clone, Copy, Debug)]
struct Case {
    has_rules: bool,
    has_secret: bool,
    method: &'static str,
    path: (&'static str, Option<&'static str>),
    header: (&'static str, &'static str),
}

impl Case {
    fn rules_allow(self) -> bool {
        !self.has_rules || self.method == "GET" && self.path.1 == Some("/open/x")
    }

    fn passes(self) -> bool {
        let header_passes = match self.header {
            ("host" | "transfer-encoding", _) => false,
            ("x_http_method_override", _) => !self.has_rules,
            ("content-length", _) => self.method != "GET" || !(self.has_rules || self.has_secret),
            ("authorization", value) => !self.has_secret || value == PLACEHOLDER,
            _ => true,
        };
        self.method != "CONNECT" && header_passes && self.rules_allow()
    }

    fn check(self) {
        let host = Inspected::parse("a.test").unwrap();
        let rules = RULES.iter().filter(|_| self.has_rules);
        let rules = rules.map(|it| Rule::parse(it).unwrap()).collect();
        let policy = Policy::new(rules, Default::default()).inspecting(vec![host.clone()]);
        let bound_to = if self.has_secret {
            "KEY@a.test"
        } else {
            "KEY@b.test"
        };
        let secret = Secret::new(Binding::parse(bound_to).unwrap(), b"the-real-value");
        let site = Site::new(host, &[secret.unwrap()]);

        let request = http::Request::builder()
            .method(self.method)
            .uri(self.path.0);
        let request = (request.header("host", "a.test")).header(self.header.0, self.header.1);
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        let verdict = site.judge(&policy, &mut head, self.header.0 == "content-length");
        assert_eq!(verdict.is_ok(), self.passes(), "{self:?}");
        if self.method != "CONNECT" {
            let target = format!("{} https://a.test{}", self.method, self.path.0);
            let why = explain(&policy, &target, &[]).unwrap();
            assert_eq!(why.allowed, self.rules_allow(), "{self:?}");
        }
        let Ok(passed) = verdict else { return };
        let judged = self.path.1.filter(|_| self.has_rules);
        assert_eq!(head.uri.path(), judged.unwrap_or(self.path.0), "{self:?}");
        assert!(!head.headers.contains_key("x-forwarded-host"));
        assert_eq!(passed.echoes.is_some(), self.has_secret);
        let has_value = head.headers.values().any(|it| it == VALUE);
        assert_eq!(has_value, self.has_secret && self.header.1 == PLACEHOLDER);
    }
}

#[test]
fn every_request_agrees_with_the_model() {
    for (has_rules, has_secret) in [(false, false), (false, true), (true, false), (true, true)] {
        for method in ["GET", "POST", "CONNECT"] {
            for (path, header) in PATHS
                .iter()
                .flat_map(|&it| HEADERS.map(|header| (it, header)))
            {
                let case = Case {
                    has_rules,
                    has_secret,
                    method,
                    path,
                    header,
                };
                case.check();
            }
        }
    }
}
