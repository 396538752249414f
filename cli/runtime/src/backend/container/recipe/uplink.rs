//! What a build gets of a company network. None of it stays in the image.

use std::collections::HashMap;

use bollard::query_parameters::BuildImageOptions;
use fence_config::spec::{ProxyChoice, TRUST_VARIABLES};
use fence_core::proxy::{Proxies, Proxy};
use fence_core::text::printable;

use super::DIR;
use crate::sys::network::ROOT_FILES;

/// A script that runs its arguments with the image's roots, and ours, in one bundle.
/// It makes the bundle at each step, since an earlier one may have installed the roots.
pub fn trusting() -> String {
    let (roots, bundle) = (ROOT_FILES.join(" "), format!("{DIR}/bundle.pem"));
    let variables = TRUST_VARIABLES.map(|name| format!("{name}={bundle}"));
    format!(
        "set -eu\n\
         for roots in {roots} /dev/null; do [ ! -e \"$roots\" ] || break; done\n\
         {{ cat \"$roots\"; echo; cat {DIR}/authorities; }} >{bundle}\n\
         echo 'Acquire::https::CAInfo \"{bundle}\";' >{DIR}/apt.conf\n\
         export APT_CONFIG={DIR}/apt.conf {}\n\
         exec \"$@\"\n",
        variables.join(" ")
    )
}

/// Engines keep these arguments out of an image's history, as long as no ARG names them.
pub fn add_proxies(options: &mut BuildImageOptions, proxies: &Proxies) {
    options.buildargs = Some(HashMap::from_iter(ProxyChoice::secret_variables(proxies)));
    // Otherwise the build's loopback is its own.
    if proxies.all().iter().any(|proxy| proxy.at.is_loopback()) {
        options.networkmode = Some("host".to_owned());
    }
}

/// The passwords as a build's output may show them, in printable form.
pub fn secrets(proxies: &Proxies) -> Vec<String> {
    let forms = |proxy: &Proxy| {
        let login = proxy.credentials.as_ref()?;
        let url = proxy.secret_url();
        let escaped = url.split_once('@')?.0.rsplit(':').next()?.to_owned();
        let basic = data_encoding::BASE64.encode(&[&login.user[..], &login.password].join(&b':'));
        Some([basic, escaped, printable(&login.password)])
    };
    let all = proxies.all().into_iter().filter_map(forms).flatten();
    all.filter(|secret| !secret.is_empty()).collect()
}
