//! Which proxy a run uses: the one that was named, or the one in the host's variables.

use std::ffi::OsStr;

use fence_core::proxy::{Bypass, Proxies, Proxy};
use fence_core::text::printable;

use crate::failure::Failure;
use crate::problem::Problem;

/// Each is also read in upper case.
const VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];
const NO_PROXY: &str = "no_proxy";
/// Where desktops put a PAC file's address.
const PAC_VARIABLE: &str = "auto_proxy";

#[derive(Clone, Default, PartialEq, Eq)]
pub enum ProxyChoice {
    /// What the host's variables say.
    #[default]
    Host,
    None,
    Named(Proxy),
}

impl ProxyChoice {
    /// An error repeats nothing of the text.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Ok(match &*text.trim().to_ascii_lowercase() {
            "auto" | "true" | "yes" | "on" => Self::Host,
            "" | "none" | "direct" | "false" | "no" | "off" => Self::None,
            _ => Self::Named(Proxy::parse(text).map_err(Problem::whole)?),
        })
    }

    pub fn proxies(&self) -> Result<Option<Proxies>, Failure> {
        let [http, https, all] = match self {
            Self::None => return Ok(None),
            Self::Named(proxy) => [None, None, Some(proxy.clone())],
            Self::Host => {
                let [http, https, all] = VARIABLES.map(from_variable);
                [http?, https?, all?]
            }
        };
        // Any one of them serves for all, so that nothing goes direct for want of a variable.
        let first = |order: [&Option<Proxy>; 3]| order.into_iter().flatten().next().cloned();
        let (Some(for_http), Some(tls), Some(other)) = (
            first([&http, &all, &https]),
            first([&https, &all, &http]),
            first([&all, &https, &http]),
        ) else {
            return match variable(PAC_VARIABLE) {
                Some((name, _)) => Err(unusable(
                    &name,
                    "it names a PAC file, a script that fence does not run; \
                     name the proxy that the script chooses with --proxy",
                )),
                None => Ok(None),
            };
        };
        Ok(Some(Proxies {
            http: for_http,
            tls,
            other,
            bypass: Bypass::parse(&no_proxy()).0,
        }))
    }

    /// Lines without credentials; none if there is no proxy.
    pub fn describe(&self) -> Result<Vec<String>, Failure> {
        let Some(proxies) = self.proxies()? else {
            return Ok(Vec::new());
        };
        let line = |proxy: &Proxy| match proxy.credentials {
            Some(_) => format!("{proxy}, with a password"),
            None => proxy.to_string(),
        };
        let mut lines: Vec<_> = proxies.all().into_iter().map(line).collect();
        let text = no_proxy();
        if !text.is_empty() {
            lines.push(format!("not for {}", printable(&text)));
        }
        let skipped = Bypass::parse(&text).1.into_iter().map(printable);
        lines.extend(skipped.map(|entry| format!("{entry} in NO_PROXY is not understood")));
        Ok(lines)
    }

    /// For a program that speaks to the proxy itself. The values hold the credentials.
    pub fn secret_variables(proxies: &Proxies) -> Vec<(String, String)> {
        let urls = [&proxies.http, &proxies.tls, &proxies.other].map(Proxy::secret_url);
        let all = VARIABLES.into_iter().zip(urls);
        all.chain([(NO_PROXY, no_proxy())])
            .flat_map(|(name, value)| {
                [name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone()))
            })
            .collect()
    }
}

/// Such as `HTTPS_PROXY` and `npm_config_proxy`, which may hold a password.
pub fn is_proxy_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let others = ["ftp_proxy", "npm_config_proxy", "pip_proxy"];
    (VARIABLES.iter().chain(&others)).any(|known| name.ends_with(known))
}

/// The name as it is spelled, and its value. Lower case wins, as it does for curl.
fn variable(name: &str) -> Option<(String, String)> {
    [name.to_owned(), name.to_uppercase()]
        .into_iter()
        .find_map(|name| {
            let value = std::env::var_os(&name)?.to_string_lossy().trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        })
}

fn no_proxy() -> String {
    variable(NO_PROXY).unwrap_or_default().1
}

fn from_variable(name: &str) -> Result<Option<Proxy>, Failure> {
    let parse = |(name, value): (String, String)| {
        Proxy::parse(&value).map_err(|cause| unusable(&name, cause))
    };
    variable(name).map(parse).transpose()
}

fn unusable(name: &str, cause: &str) -> Failure {
    Failure::config(format_args!(
        "the variable {name}: {cause}; --proxy none ignores the variable"
    ))
}
