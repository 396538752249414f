//! Every public item of the released fence-core and fence-presets, used as an outside caller may use it.
//! It passes by compiling. If it stops, mend the crate and not this file.
#![allow(dead_code, deprecated, unused_imports, clippy::all)]

use std::fmt::{Debug, Display};
use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

fn is<T>(_: T) {}

macro_rules! has {
    ($type:ty: $($traits:tt)+) => {
        const _: fn() = || {
            fn check<T: $($traits)+>() {}
            check::<$type>();
        };
    };
}

mod core_admission {
    use super::*;
    use fence_core::admission::{Admission, admit};

    fn match_admission(it: Admission) {
        match it {
            Admission::Opaque(a) => is::<fence_core::policy::Permit>(a),
            Admission::Checked => {}
            Admission::Refused(a) => is::<fence_core::verdict::Refusal>(a),
        }
    }
    has!(Admission: Send + Sync);
    fn call_admit(
        a: &fence_core::policy::Policy,
        b: &fence_core::leases::Leases,
        c: std::net::SocketAddr,
        d: &[std::net::IpAddr],
    ) -> Admission {
        admit(a, b, c, d)
    }
}

mod core_allowfile {
    use super::*;
    use fence_core::allowfile::{
        FileError, MAX_BYTES, MAX_RULES, VERSION, Word, decode, parse, split,
    };

    const _: usize = MAX_BYTES;
    const _: usize = MAX_RULES;
    const _: u32 = VERSION;
    fn make_word(text: String, line: usize, column: usize) -> Word {
        Word { text, line, column }
    }
    has!(Word: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn match_file_error(it: FileError) {
        match it {
            FileError::TooLarge => {}
            FileError::TooManyRules => {}
            FileError::Newer(a) => is::<u32>(a),
            FileError::BadVersion => {}
            FileError::MixedEncoding => {}
        }
    }
    fn file_error_fix(it: FileError) -> &'static str {
        FileError::fix(it)
    }
    has!(FileError: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + std::error::Error + Display);
    fn call_parse(a: &[u8]) -> Result<Vec<Word>, FileError> {
        parse(a)
    }
    fn call_split(a: &str) -> Result<Vec<Word>, FileError> {
        split(a)
    }
    fn call_decode(a: &[u8]) -> Result<std::borrow::Cow<'_, str>, FileError> {
        decode(a)
    }
}

mod core_guard {
    use super::*;
    use fence_core::guard::{Class, classify, embedded};

    fn match_class(it: Class) {
        match it {
            Class::Public => {}
            Class::Private => {}
            Class::Guarded { min_prefix } => is::<u8>(min_prefix),
        }
    }
    has!(Class: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord);
    fn call_classify(a: std::net::IpAddr, b: &[std::net::IpAddr]) -> Class {
        classify(a, b)
    }
    fn call_embedded(a: std::net::IpAddr) -> Vec<std::net::Ipv4Addr> {
        embedded(a)
    }
}

mod core_hello {
    use super::*;
    use fence_core::hello::{
        ACCESS_DENIED, ClientRecords, ClientStep, MAX_HELLO, RETRY_RANDOM, ServerRecords,
        ServerStep,
    };

    const _: [u8; 32] = RETRY_RANDOM;
    fn server_records_scan(it: &mut ServerRecords, b: &[u8]) -> ServerStep {
        ServerRecords::scan(it, b)
    }
    has!(ServerRecords: Send + Sync + Debug + Default);
    fn match_server_step(it: ServerStep) {
        match it {
            ServerStep::More => {}
            ServerStep::Pass(a) => is::<usize>(a),
            ServerStep::Settled => {}
            ServerStep::Foreign => {}
        }
    }
    has!(ServerStep: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    const _: usize = MAX_HELLO;
    const _: [u8; 7] = ACCESS_DENIED;
    fn match_client_step(it: ClientStep) {
        match it {
            ClientStep::More => {}
            ClientStep::Hello { name, len } => is::<(fence_core::name::Name, usize)>((name, len)),
            ClientStep::Pass(a) => is::<usize>(a),
            ClientStep::Opaque => {}
        }
    }
    has!(ClientStep: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn client_records_scan(
        it: &mut ClientRecords,
        b: &[u8],
    ) -> Result<ClientStep, fence_core::verdict::Reason> {
        ClientRecords::scan(it, b)
    }
    fn client_records_settle(it: &mut ClientRecords) {
        ClientRecords::settle(it)
    }
    has!(ClientRecords: Send + Sync + Debug + Default);
}

mod core_http {
    use super::*;
    use fence_core::http::{
        Body, Framing, HeadScanner, Kind, MAX_CHUNK_LINE, MAX_HEAD, Protocol, Request, Response,
        Side, Sniffer, authority, bad_gateway, forbidden, padding,
    };

    fn body_new(a: Framing, b: Side) -> Body {
        Body::new(a, b)
    }
    fn body_scan(it: &mut Body, b: &[u8]) -> Result<usize, fence_core::verdict::Reason> {
        Body::scan(it, b)
    }
    fn body_is_done(it: &Body) -> bool {
        Body::is_done(it)
    }
    fn body_data_ahead(it: &Body) -> u64 {
        Body::data_ahead(it)
    }
    fn body_skip(it: &mut Body, b: u64) {
        Body::skip(it, b)
    }
    has!(Body: Send + Sync + Debug);
    fn match_framing(it: Framing) {
        match it {
            Framing::Length(a) => is::<u64>(a),
            Framing::Chunked => {}
        }
    }
    has!(Framing: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    const _: usize = MAX_CHUNK_LINE;
    fn call_authority(
        a: &[u8],
    ) -> Result<(fence_core::name::Name, Option<u16>), fence_core::verdict::Reason> {
        authority(a)
    }
    fn head_scanner_new(a: Side) -> HeadScanner {
        HeadScanner::new(a)
    }
    fn head_scanner_scan(
        it: &mut HeadScanner,
        b: &[u8],
    ) -> Result<Option<usize>, fence_core::verdict::Reason> {
        HeadScanner::scan(it, b)
    }
    has!(HeadScanner: Send + Sync + Debug);
    fn call_padding(a: &[u8]) -> usize {
        padding(a)
    }
    fn match_kind(it: Kind) {
        match it {
            Kind::Plain => {}
            Kind::Head => {}
            Kind::WebSocket => {}
        }
    }
    has!(Kind: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    fn make_request(
        name: fence_core::name::Name,
        head: Vec<u8>,
        framing: Framing,
        kind: Kind,
    ) -> Request {
        Request {
            name,
            head,
            framing,
            kind,
        }
    }
    fn request_parse(a: &[u8]) -> Result<Request, fence_core::verdict::Reason> {
        Request::parse(a)
    }
    has!(Request: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn match_response(it: Response) {
        match it {
            Response::Interim => {}
            Response::Body(a) => is::<Framing>(a),
            Response::UntilClose => {}
            Response::WebSocket => {}
            Response::Unasked => {}
        }
    }
    fn response_parse(a: &[u8], b: Kind) -> Result<Response, fence_core::verdict::Reason> {
        Response::parse(a, b)
    }
    has!(Response: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    fn call_bad_gateway(a: impl std::fmt::Display, b: Kind) -> Vec<u8> {
        bad_gateway(a, b)
    }
    fn call_forbidden(a: &fence_core::verdict::Refusal, b: Kind) -> Vec<u8> {
        forbidden(a, b)
    }
    fn match_protocol(it: Protocol) {
        match it {
            Protocol::Tls => {}
            Protocol::Http => {}
        }
    }
    has!(Protocol: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    fn sniffer_scan(
        it: &mut Sniffer,
        b: &[u8],
    ) -> Result<Option<Protocol>, fence_core::verdict::Reason> {
        Sniffer::scan(it, b)
    }
    has!(Sniffer: Send + Sync + Debug + Default);
    const _: usize = MAX_HEAD;
    fn match_side(it: Side) {
        match it {
            Side::Client => {}
            Side::Server => {}
        }
    }
    has!(Side: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
}

mod core_inspected {
    use super::*;
    use fence_core::inspected::Inspected;

    fn make_inspected(name: fence_core::name::Name, port: u16) -> Inspected {
        Inspected { name, port }
    }
    fn inspected_parse(a: &str) -> Result<Inspected, String> {
        Inspected::parse(a)
    }
    fn inspected_of(a: &fence_core::rule::Rule) -> Option<Inspected> {
        Inspected::of(a)
    }
    has!(Inspected: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + PartialOrd + Ord + Serialize + DeserializeOwned + Display);
}

mod core_label {
    use super::*;
    use fence_core::label::{Label, label};

    fn match_label(it: Label) {
        match it {
            Label::More => {}
            Label::Named(a, b) => is::<(fence_core::verdict::Via, fence_core::name::Name)>((a, b)),
            Label::Opaque => {}
        }
    }
    has!(Label: Send + Sync + Debug + PartialEq + Eq);
    fn call_label(a: &[u8]) -> Label {
        label(a)
    }
}

mod core_leases {
    use super::*;
    use fence_core::leases::{Changes, Edit, Element, GRACE, Leases, MAX_LEASES};

    const _: usize = MAX_LEASES;
    const _: std::time::Duration = GRACE;
    fn make_element(addr: std::net::IpAddr, port: Option<u16>) -> Element {
        Element { addr, port }
    }
    has!(Element: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash);
    fn match_edit(it: Edit) {
        match it {
            Edit::Put { timeout, renew } => {
                is::<(Option<std::time::Duration>, bool)>((timeout, renew))
            }
            Edit::Remove => {}
        }
    }
    has!(Edit: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    fn make_changes(
        edits: std::collections::BTreeMap<Element, Edit>,
        evicted: Vec<(fence_core::name::Name, std::net::IpAddr)>,
    ) -> Changes {
        Changes { edits, evicted }
    }
    has!(Changes: Send + Sync + Debug + Default);
    fn leases_new(a: usize) -> Leases {
        Leases::new(a)
    }
    fn leases_grant(
        it: &mut Leases,
        b: fence_core::policy::LeasePermit,
        c: std::time::Duration,
        d: std::time::Instant,
        e: &mut Changes,
    ) {
        Leases::grant(it, b, c, d, e)
    }
    fn leases_holds(
        it: &Leases,
        b: &fence_core::name::Name,
        c: std::net::IpAddr,
        d: std::time::Instant,
    ) -> bool {
        Leases::holds(it, b, c, d)
    }
    fn leases_held(
        it: &Leases,
    ) -> impl Iterator<Item = &(fence_core::name::Name, std::net::IpAddr)> {
        Leases::held(it)
    }
    fn leases_opaque_holder(
        it: &Leases,
        b: std::net::IpAddr,
        c: u16,
    ) -> Option<&fence_core::name::Name> {
        Leases::opaque_holder(it, b, c)
    }
    fn leases_last_holder(it: &Leases, b: std::net::IpAddr) -> Option<&fence_core::name::Name> {
        Leases::last_holder(it, b)
    }
    fn leases_used(
        it: &mut Leases,
        b: &fence_core::name::Name,
        c: std::net::IpAddr,
        d: std::time::Instant,
        e: &mut Changes,
    ) {
        Leases::used(it, b, c, d, e)
    }
    fn leases_released(it: &mut Leases, b: &fence_core::name::Name, c: std::net::IpAddr) {
        Leases::released(it, b, c)
    }
    fn leases_expire(it: &mut Leases, b: std::time::Instant, c: &mut Changes) {
        Leases::expire(it, b, c)
    }
    fn leases_revise(
        it: &mut Leases,
        b: impl Fn(&fence_core::name::Name, std::net::IpAddr) -> Option<fence_core::policy::LeasePermit>,
        c: std::time::Instant,
        d: &mut Changes,
    ) {
        Leases::revise(it, b, c, d)
    }
    has!(Leases: Send + Sync);
}

mod core_name {
    use super::*;
    use fence_core::name::{MAX_LABEL, MAX_NAME, Name, NameError, is_label_byte};

    const _: usize = MAX_NAME;
    const _: usize = MAX_LABEL;
    fn name_parse(a: &str) -> Result<Name, NameError> {
        Name::parse(a)
    }
    fn name_from_wire(a: &[u8]) -> Result<Name, NameError> {
        Name::from_wire(a)
    }
    fn name_from_labels<'a>(a: impl IntoIterator<Item = &'a [u8]>) -> Result<Name, NameError> {
        Name::from_labels(a)
    }
    fn name_localhost() -> Name {
        Name::localhost()
    }
    fn name_is_localhost(it: &Name) -> bool {
        Name::is_localhost(it)
    }
    fn name_is_host_alias(it: &Name) -> bool {
        Name::is_host_alias(it)
    }
    fn name_as_str(it: &Name) -> &str {
        Name::as_str(it)
    }
    fn name_labels(it: &Name) -> std::str::Split<'_, char> {
        Name::labels(it)
    }
    fn name_strip_suffix<'it>(it: &'it Name, b: &Name) -> Option<&'it str> {
        Name::strip_suffix(it, b)
    }
    has!(Name: Send + Sync + Clone + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display + std::borrow::Borrow<str> + TryFrom<String>);
    fn match_name_error(it: NameError) {
        match it {
            NameError::EmptyLabel => {}
            NameError::LongLabel => {}
            NameError::LongName => {}
            NameError::BadByte(a) => is::<u8>(a),
            NameError::Numeric => {}
            NameError::Idna => {}
        }
    }
    has!(NameError: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + std::error::Error + Display);
    fn call_is_label_byte(a: u8) -> bool {
        is_label_byte(a)
    }
}

mod core_policy {
    use super::*;
    use fence_core::policy::{
        Grant, LOCALHOST, LeasePermit, Listed, Mode, Net, Options, Permit, Policy,
    };

    const _: [std::net::IpAddr; 2] = LOCALHOST;
    fn make_grant(ports: fence_core::ports::PortRange, mode: Mode) -> Grant {
        Grant { ports, mode }
    }
    has!(Grant: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash);
    fn lease_permit_name(it: &LeasePermit) -> &fence_core::name::Name {
        LeasePermit::name(it)
    }
    fn lease_permit_addr(it: &LeasePermit) -> std::net::IpAddr {
        LeasePermit::addr(it)
    }
    fn lease_permit_grants(it: &LeasePermit) -> &[Grant] {
        LeasePermit::grants(it)
    }
    has!(LeasePermit: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn listed_name(it: &Listed) -> &fence_core::name::Name {
        Listed::name(it)
    }
    fn listed_rule(it: &Listed) -> &fence_core::verdict::RuleText {
        Listed::rule(it)
    }
    has!(Listed: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn match_mode(it: Mode) {
        match it {
            Mode::Checked => {}
            Mode::Opaque => {}
        }
    }
    has!(Mode: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash);
    fn permit_name(it: &Permit) -> Option<&fence_core::name::Name> {
        Permit::name(it)
    }
    fn permit_target(it: &Permit) -> std::net::SocketAddr {
        Permit::target(it)
    }
    fn permit_is_udp(it: &Permit) -> bool {
        Permit::is_udp(it)
    }
    fn permit_mode(it: &Permit) -> Mode {
        Permit::mode(it)
    }
    fn permit_rule(it: &Permit) -> &fence_core::verdict::RuleText {
        Permit::rule(it)
    }
    has!(Permit: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn match_net(it: Net) {
        match it {
            Net::Allow => {}
            Net::None => {}
            Net::Full => {}
        }
    }
    has!(Net: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    fn make_options(net: Net, allow_private: bool, gate: bool) -> Options {
        Options {
            net,
            allow_private,
            gate,
        }
    }
    has!(Options: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned + Default);
    fn policy_inspecting(it: Policy, b: Vec<fence_core::inspected::Inspected>) -> Policy {
        Policy::inspecting(it, b)
    }
    fn policy_inspected(it: &Policy) -> &[fence_core::inspected::Inspected] {
        Policy::inspected(it)
    }
    fn policy_is_inspecting(it: &Policy) -> bool {
        Policy::is_inspecting(it)
    }
    fn policy_is_limited(it: &Policy, b: &fence_core::inspected::Inspected) -> bool {
        Policy::is_limited(it, b)
    }
    fn policy_has_request_rules(it: &Policy, b: &fence_core::inspected::Inspected) -> bool {
        Policy::has_request_rules(it, b)
    }
    fn policy_request(
        it: &Policy,
        b: &fence_core::inspected::Inspected,
        c: &fence_core::request::Asked,
    ) -> Result<fence_core::verdict::RuleText, fence_core::verdict::Reason> {
        Policy::request(it, b, c)
    }
    fn policy_request_rule<'it>(
        it: &'it Policy,
        b: &fence_core::inspected::Inspected,
        c: &fence_core::request::Asked,
    ) -> Result<Option<&'it fence_core::verdict::RuleText>, fence_core::verdict::Reason> {
        Policy::request_rule(it, b, c)
    }
    fn policy_conflict(
        it: &Policy,
        b: &fence_core::rule::Rule,
    ) -> Option<fence_core::rule::RuleError> {
        Policy::conflict(it, b)
    }
    fn policy_local_ports(it: &Policy) -> impl Iterator<Item = u16> + '_ {
        Policy::local_ports(it)
    }
    fn policy_dial_local(
        it: &Policy,
        b: std::net::SocketAddr,
    ) -> Result<Permit, fence_core::verdict::Reason> {
        Policy::dial_local(it, b)
    }
    fn policy_new(a: Vec<fence_core::rule::Rule>, b: Options) -> Policy {
        Policy::new(a, b)
    }
    fn policy_tracing(a: Vec<fence_core::rule::Rule>, b: Options) -> Policy {
        Policy::tracing(a, b)
    }
    fn policy_with_rules(it: &Policy, b: Vec<fence_core::rule::Rule>) -> Policy {
        Policy::with_rules(it, b)
    }
    fn policy_behind_proxy(it: Policy, b: bool) -> Policy {
        Policy::behind_proxy(it, b)
    }
    fn policy_udp(it: &Policy) -> &Policy {
        Policy::udp(it)
    }
    fn policy_is_tracing(it: &Policy) -> bool {
        Policy::is_tracing(it)
    }
    fn policy_rules(it: &Policy) -> &[fence_core::rule::Rule] {
        Policy::rules(it)
    }
    fn policy_options(it: &Policy) -> Options {
        Policy::options(it)
    }
    fn policy_resolvable(
        it: &Policy,
        b: &fence_core::name::Name,
    ) -> Result<Listed, fence_core::verdict::Reason> {
        Policy::resolvable(it, b)
    }
    fn policy_listed(
        it: &Policy,
        b: &fence_core::name::Name,
    ) -> Result<Listed, fence_core::verdict::Reason> {
        Policy::listed(it, b)
    }
    fn policy_denied<'it>(
        it: &'it Policy,
        b: &fence_core::name::Name,
    ) -> Option<&'it fence_core::verdict::RuleText> {
        Policy::denied(it, b)
    }
    fn policy_name_port(
        it: &Policy,
        b: &fence_core::name::Name,
        c: u16,
    ) -> Result<Listed, fence_core::verdict::Reason> {
        Policy::name_port(it, b, c)
    }
    fn policy_lease(
        it: &Policy,
        b: &Listed,
        c: std::net::IpAddr,
        d: &[std::net::IpAddr],
    ) -> Result<LeasePermit, fence_core::verdict::Reason> {
        Policy::lease(it, b, c, d)
    }
    fn policy_dial_name(
        it: &Policy,
        b: &fence_core::name::Name,
        c: std::net::SocketAddr,
        d: &[std::net::IpAddr],
    ) -> Result<Permit, fence_core::verdict::Reason> {
        Policy::dial_name(it, b, c, d)
    }
    fn policy_dial_address(
        it: &Policy,
        b: std::net::SocketAddr,
        c: &[std::net::IpAddr],
    ) -> Result<Permit, fence_core::verdict::Reason> {
        Policy::dial_address(it, b, c)
    }
    fn policy_revokes(
        it: &Policy,
        b: &Permit,
        c: &[std::net::IpAddr],
    ) -> Option<fence_core::verdict::Reason> {
        Policy::revokes(it, b, c)
    }
    fn policy_checked_ports(it: &Policy) -> &[u16] {
        Policy::checked_ports(it)
    }
    fn policy_address_rules(
        it: &Policy,
    ) -> impl Iterator<Item = (bool, ipnet::IpNet, fence_core::ports::PortRange)> + '_ {
        Policy::address_rules(it)
    }
    fn policy_shadowed(
        it: &Policy,
    ) -> impl Iterator<Item = (&fence_core::rule::Rule, &fence_core::verdict::RuleText)> {
        Policy::shadowed(it)
    }
    has!(Policy: Send + Sync + Debug);
}

mod core_ports {
    use super::*;
    use fence_core::ports::PortRange;

    fn make_port_range(first: u16, last: u16) -> PortRange {
        PortRange { first, last }
    }
    const _: PortRange = PortRange::ALL;
    const fn port_range_single(a: u16) -> PortRange {
        PortRange::single(a)
    }
    fn port_range_contains(it: PortRange, b: u16) -> bool {
        PortRange::contains(it, b)
    }
    has!(PortRange: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize + DeserializeOwned + Display);
}

mod core_proxy {
    use super::*;
    use fence_core::proxy::{
        Bypass, Credentials, Dialect, Endpoint, Proxies, Proxy, STAND_INS, is_stand_in,
    };

    fn bypass_parse(a: &str) -> (Bypass, Vec<&str>) {
        Bypass::parse(a)
    }
    fn bypass_has_name(it: &Bypass, b: &fence_core::name::Name, c: Option<u16>) -> bool {
        Bypass::has_name(it, b, c)
    }
    fn bypass_has_address(it: &Bypass, b: std::net::IpAddr, c: u16) -> bool {
        Bypass::has_address(it, b, c)
    }
    has!(Bypass: Send + Sync + Clone + Default + Serialize + DeserializeOwned);
    const _: ipnet::Ipv4Net = STAND_INS;
    fn call_is_stand_in(a: std::net::IpAddr) -> bool {
        is_stand_in(a)
    }
    fn make_proxy(dialect: Dialect, at: Endpoint, credentials: Option<Credentials>) -> Proxy {
        Proxy {
            dialect,
            at,
            credentials,
        }
    }
    fn proxy_parse(a: &str) -> Result<Proxy, &'static str> {
        Proxy::parse(a)
    }
    fn proxy_secret_url(it: &Proxy) -> String {
        Proxy::secret_url(it)
    }
    has!(Proxy: Send + Sync + Clone + PartialEq + Eq + Serialize + DeserializeOwned + Display);
    fn match_dialect(it: Dialect) {
        match it {
            Dialect::Http => {}
            Dialect::Socks5 => {}
        }
    }
    has!(Dialect: Send + Sync + Clone + Copy + PartialEq + Eq + Serialize + DeserializeOwned);
    fn match_endpoint(it: Endpoint) {
        match it {
            Endpoint::Name(a, b) => is::<(fence_core::name::Name, u16)>((a, b)),
            Endpoint::Address(a) => is::<std::net::SocketAddr>(a),
        }
    }
    fn endpoint_port(it: &Endpoint) -> u16 {
        Endpoint::port(it)
    }
    fn endpoint_is_loopback(it: &Endpoint) -> bool {
        Endpoint::is_loopback(it)
    }
    has!(Endpoint: Send + Sync + Clone + PartialEq + Eq + Serialize + DeserializeOwned + Display);
    fn make_credentials(user: Vec<u8>, password: Vec<u8>) -> Credentials {
        Credentials { user, password }
    }
    has!(Credentials: Send + Sync + Clone + PartialEq + Eq + Serialize + DeserializeOwned);
    fn make_proxies(http: Proxy, tls: Proxy, other: Proxy, bypass: Bypass) -> Proxies {
        Proxies {
            http,
            tls,
            other,
            bypass,
        }
    }
    fn proxies_all(it: &Proxies) -> Vec<&Proxy> {
        Proxies::all(it)
    }
    has!(Proxies: Send + Sync + Clone + Serialize + DeserializeOwned);
}

mod core_request {
    use super::*;
    use fence_core::request::{Action, Asked, GIT_READ, MAX_PATH, Path, WEBSOCKET};

    const _: usize = MAX_PATH;
    const _: &str = GIT_READ;
    const _: &str = WEBSOCKET;
    fn path_normalise(a: &str) -> Result<Path, &'static str> {
        Path::normalise(a)
    }
    fn path_segments(it: &Path) -> &[String] {
        Path::segments(it)
    }
    fn path_as_sent(it: &Path) -> &str {
        Path::as_sent(it)
    }
    has!(Path: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + PartialOrd + Ord);
    fn match_action(it: Action) {
        match it {
            Action::Plain => {}
            Action::WebSocket => {}
            Action::GitRead => {}
        }
    }
    fn action_code(it: Action) -> Option<&'static str> {
        Action::code(it)
    }
    fn action_from_code(a: Option<&str>) -> Action {
        Action::from_code(a)
    }
    has!(Action: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash + PartialOrd + Ord);
    fn make_asked(method: String, path: Result<Path, &'static str>, action: Action) -> Asked {
        Asked {
            method,
            path,
            action,
        }
    }
    fn asked_new(a: &str, b: &str, c: Action) -> Asked {
        Asked::new(a, b, c)
    }
    fn asked_noting_git(it: Asked, b: Option<&str>, c: Option<&[u8]>) -> Asked {
        Asked::noting_git(it, b, c)
    }
    fn asked_narrowest_rule(
        it: &Asked,
        b: &fence_core::name::Name,
        c: u16,
    ) -> Option<fence_core::rule::Rule> {
        Asked::narrowest_rule(it, b, c)
    }
    fn asked_rule_for(
        it: &Asked,
        b: &fence_core::name::Name,
        c: u16,
        d: &str,
    ) -> Option<fence_core::rule::Rule> {
        Asked::rule_for(it, b, c, d)
    }
    has!(Asked: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + PartialOrd + Ord);
}

mod core_rule {
    use super::*;
    use fence_core::rule::{
        Entry, Host, MAX_RULE, METHODS, Remark, RequestPattern, Rule, RuleError, Scheme,
    };

    fn make_rule_error(cause: String, fix: String) -> RuleError {
        RuleError { cause, fix }
    }
    has!(RuleError: Send + Sync + Clone + Debug + PartialEq + Eq + std::error::Error + Display);
    fn match_remark(it: Remark) {
        match it {
            Remark::Warning(a) => is::<String>(a),
            Remark::Note(a) => is::<String>(a),
        }
    }
    has!(Remark: Send + Sync + Clone + Debug + PartialEq + Eq);
    const _: [&str; 20] = METHODS;
    fn request_pattern_method(it: &RequestPattern) -> Option<&'static str> {
        RequestPattern::method(it)
    }
    fn request_pattern_covers(
        it: &RequestPattern,
        b: &fence_core::request::Asked,
        c: bool,
    ) -> Result<bool, &'static str> {
        RequestPattern::covers(it, b, c)
    }
    has!(RequestPattern: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + Display);
    const _: usize = MAX_RULE;
    fn match_entry(it: Entry) {
        match it {
            Entry::Rule(a) => is::<Rule>(a),
            Entry::Preset { deny, name } => is::<(bool, String)>((deny, name)),
        }
    }
    fn entry_parse(a: &str) -> Result<Entry, RuleError> {
        Entry::parse(a)
    }
    has!(Entry: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn rule_remark(it: &Rule) -> Option<Remark> {
        Rule::remark(it)
    }
    fn rule_parse(a: &str) -> Result<Rule, RuleError> {
        Rule::parse(a)
    }
    fn rule_is_deny(it: &Rule) -> bool {
        Rule::is_deny(it)
    }
    fn rule_scheme(it: &Rule) -> Scheme {
        Rule::scheme(it)
    }
    fn rule_host(it: &Rule) -> &Host {
        Rule::host(it)
    }
    fn rule_ports(it: &Rule) -> Option<fence_core::ports::PortRange> {
        Rule::ports(it)
    }
    fn rule_request(it: &Rule) -> Option<&RequestPattern> {
        Rule::request(it)
    }
    fn rule_into_deny(it: Rule) -> Rule {
        Rule::into_deny(it)
    }
    has!(Rule: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + Serialize + DeserializeOwned + Display + TryFrom<String>);
    fn match_scheme(it: Scheme) {
        match it {
            Scheme::Bare => {}
            Scheme::Https => {}
            Scheme::Http => {}
            Scheme::Tcp => {}
            Scheme::Ssh => {}
            Scheme::Udp => {}
        }
    }
    fn scheme_is_web(it: Scheme) -> bool {
        Scheme::is_web(it)
    }
    has!(Scheme: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash);
    fn match_host(it: Host) {
        match it {
            Host::Exact(a) => is::<fence_core::name::Name>(a),
            Host::Tree(a) => is::<fence_core::name::Name>(a),
            Host::Below(a) => is::<fence_core::name::Name>(a),
            Host::Glob { label, parent } => {
                is::<(Box<str>, fence_core::name::Name)>((label, parent))
            }
            Host::Net(a) => is::<ipnet::IpNet>(a),
            Host::Localhost => {}
        }
    }
    fn host_covers(it: &Host, b: &fence_core::name::Name) -> bool {
        Host::covers(it, b)
    }
    has!(Host: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + Display);
}

mod core_ruleset {
    use super::*;
    use fence_core::ruleset::{
        CAPTURE_MARK, Chain, ENGINE_RESOLVER, Family, GATE_PORT, HOST_ALIAS, Hook, LEASE_SETS,
        LOCAL_SET, LOG_GROUP, Members, NETD_MARK, OWN_V4, OWN_V6, Ruleset, SWITCH_SET, Set, Step,
        TABLE, Transport, UDP_SETS, own_networks, successor,
    };

    const _: u32 = CAPTURE_MARK;
    const _: std::net::IpAddr = ENGINE_RESOLVER;
    const _: u32 = NETD_MARK;
    const _: &str = TABLE;
    const _: std::net::Ipv4Addr = OWN_V4;
    const _: std::net::Ipv6Addr = OWN_V6;
    const _: std::net::Ipv4Addr = HOST_ALIAS;
    const _: u16 = GATE_PORT;
    const _: u16 = LOG_GROUP;
    const _: [(&str, Family, Members); 4] = LEASE_SETS;
    const _: &str = SWITCH_SET;
    const _: &str = LOCAL_SET;
    const _: [&str; 4] = UDP_SETS;
    fn make_ruleset(sets: Vec<Set>, chains: Vec<Chain>) -> Ruleset {
        Ruleset { sets, chains }
    }
    fn ruleset_describe(it: &Ruleset, b: &[Step]) -> String {
        Ruleset::describe(it, b)
    }
    fn ruleset_shut(a: &[u16]) -> Ruleset {
        Ruleset::shut(a)
    }
    fn ruleset_wired(a: &fence_core::policy::Policy, b: bool) -> Ruleset {
        Ruleset::wired(a, b)
    }
    fn ruleset_new(a: &fence_core::policy::Policy, b: bool) -> Ruleset {
        Ruleset::new(a, b)
    }
    has!(Ruleset: Send + Sync + Display);
    fn match_family(it: Family) {
        match it {
            Family::V4 => {}
            Family::V6 => {}
        }
    }
    fn family_of(a: std::net::IpAddr) -> Family {
        Family::of(a)
    }
    has!(Family: Send + Sync + Display + Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord);
    fn make_set(name: String, family: Family, members: Members) -> Set {
        Set {
            name,
            family,
            members,
        }
    }
    has!(Set: Send + Sync + Display + Clone + Debug);
    fn match_members(it: Members) {
        match it {
            Members::AddressPorts => {}
            Members::Addresses => {}
            Members::Protocols => {}
            Members::Ports => {}
            Members::Ranges(a) => is::<Vec<(std::net::IpAddr, std::net::IpAddr)>>(a),
        }
    }
    has!(Members: Send + Sync + Clone + Debug + PartialEq + Eq);
    fn make_chain(name: &'static str, hook: Option<Hook>, rules: Vec<Vec<Step>>) -> Chain {
        Chain { name, hook, rules }
    }
    has!(Chain: Send + Sync);
    fn match_hook(it: Hook) {
        match it {
            Hook::Output => {}
            Hook::Prerouting => {}
            Hook::Reroute => {}
            Hook::BeforeTracking => {}
            Hook::Postrouting => {}
            Hook::Input => {}
        }
    }
    fn hook_terms(it: Hook) -> (i32, bool) {
        Hook::terms(it)
    }
    has!(Hook: Send + Sync + Clone + Copy + Debug + PartialEq + Eq);
    fn match_transport(it: Transport) {
        match it {
            Transport::Tcp => {}
            Transport::Udp => {}
        }
    }
    has!(Transport: Send + Sync + Display + Clone + Copy + Debug + PartialEq + Eq);
    fn match_step(it: Step) {
        match it {
            Step::Is(a) => is::<Transport>(a),
            Step::FirstSyn => {}
            Step::NotFirstSyn => {}
            Step::Port(a, b) => is::<(Transport, fence_core::ports::PortRange)>((a, b)),
            Step::To(a) => is::<ipnet::IpNet>(a),
            Step::InSet(a) => is::<usize>(a),
            Step::Count => {}
            Step::Log => {}
            Step::ToGate(a) => is::<Family>(a),
            Step::Reset => {}
            Step::Goto(a) => is::<&'static str>(a),
            Step::Accept => {}
            Step::Drop => {}
            Step::FromPort(a, b) => is::<(Transport, u16)>((a, b)),
            Step::ToLoopback => {}
            Step::FromLoopback => {}
            Step::Discovery => {}
            Step::GroupReport(a) => is::<Family>(a),
            Step::Marked(a) => is::<u32>(a),
            Step::NotMarked(a) => is::<u32>(a),
            Step::Mark(a) => is::<u32>(a),
            Step::FlowMarked(a) => is::<u32>(a),
            Step::MarkFlow(a) => is::<u32>(a),
            Step::Established => {}
            Step::Untrack => {}
        }
    }
    has!(Step: Send + Sync + Clone + Debug);
    fn call_own_networks() -> [ipnet::IpNet; 4] {
        own_networks()
    }
    fn call_successor(a: std::net::IpAddr) -> Option<std::net::IpAddr> {
        successor(a)
    }
}

mod core_secret {
    use super::*;
    use fence_core::secret::{
        Binding, Echoes, Frames, MAX_VALUE, Scrubber, Secret, Swap, check_query, swap,
    };

    fn make_swap(value: String, encoded: Option<(String, String)>) -> Swap {
        Swap { value, encoded }
    }
    has!(Swap: Send + Sync);
    fn call_check_query(a: &[Secret], b: &str) -> Result<(), fence_core::verdict::Reason> {
        check_query(a, b)
    }
    fn call_swap(
        a: &[Secret],
        b: &str,
        c: &[u8],
    ) -> Result<Option<Swap>, fence_core::verdict::Reason> {
        swap(a, b, c)
    }
    fn frames_new(a: std::sync::Arc<Echoes>) -> Frames {
        Frames::new(a)
    }
    fn frames_push(it: &mut Frames, b: &[u8]) -> Result<Vec<u8>, fence_core::verdict::Reason> {
        Frames::push(it, b)
    }
    has!(Frames: Send + Sync);
    fn echoes_new(a: &[Secret]) -> Echoes {
        Echoes::new(a)
    }
    fn echoes_and(it: &Echoes, b: Vec<(String, String)>) -> Echoes {
        Echoes::and(it, b)
    }
    fn echoes_scrub<'a>(it: &Echoes, b: &'a [u8]) -> std::borrow::Cow<'a, [u8]> {
        Echoes::scrub(it, b)
    }
    has!(Echoes: Send + Sync);
    fn scrubber_new(a: std::sync::Arc<Echoes>) -> Scrubber {
        Scrubber::new(a)
    }
    fn scrubber_is_holding(it: &Scrubber) -> bool {
        Scrubber::is_holding(it)
    }
    fn scrubber_push(it: &mut Scrubber, b: &[u8]) -> Vec<u8> {
        Scrubber::push(it, b)
    }
    fn scrubber_push_in_place(it: &mut Scrubber, b: &[u8]) -> (Vec<u8>, std::ops::Range<usize>) {
        Scrubber::push_in_place(it, b)
    }
    fn scrubber_pause(it: &mut Scrubber) -> Vec<u8> {
        Scrubber::pause(it)
    }
    fn scrubber_finish(it: &mut Scrubber) -> Vec<u8> {
        Scrubber::finish(it)
    }
    has!(Scrubber: Send + Sync);
    const _: usize = MAX_VALUE;
    fn make_binding(variable: String, host: fence_core::inspected::Inspected) -> Binding {
        Binding { variable, host }
    }
    fn binding_parse(a: &str) -> Result<Binding, String> {
        Binding::parse(a)
    }
    fn binding_placeholder(it: &Binding) -> String {
        Binding::placeholder(it)
    }
    has!(Binding: Send + Sync + Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned + Display);
    fn read_secret(it: &Secret) {
        let _: &Binding = &it.binding;
    }
    fn secret_new(a: Binding, b: &[u8]) -> Result<Secret, &'static str> {
        Secret::new(a, b)
    }
    fn secret_expose(it: &Secret) -> &str {
        Secret::expose(it)
    }
    has!(Secret: Send + Sync + Clone + Serialize + DeserializeOwned);
}

mod core_text {
    use super::*;
    use fence_core::text::{printable, shell_word};

    fn call_printable(a: impl AsRef<[u8]>) -> String {
        printable(a)
    }
    fn call_shell_word(a: &str) -> String {
        shell_word(a)
    }
}

mod core_verdict {
    use super::*;
    use fence_core::verdict::{Reason, Refusal, RuleText, Via};

    fn alias_rule_text(it: RuleText) -> std::sync::Arc<str> {
        it
    }
    fn match_reason(it: Reason) {
        match it {
            Reason::Unlisted => {}
            Reason::Port => {}
            Reason::Denied(a) => is::<RuleText>(a),
            Reason::Private => {}
            Reason::Guarded => {}
            Reason::NoName => {}
            Reason::BadName(a) => is::<String>(a),
            Reason::Protocol(a) => is::<&'static str>(a),
            Reason::NotTcp => {}
            Reason::Limit(a) => is::<&'static str>(a),
            Reason::Uninspected => {}
            Reason::Request(a) => is::<Box<fence_core::request::Asked>>(a),
            Reason::Fronting => {}
            Reason::Credential(a) => is::<&'static str>(a),
        }
    }
    fn reason_bad_name(a: &[u8]) -> Reason {
        Reason::bad_name(a)
    }
    fn reason_for_udp(it: Reason) -> Reason {
        Reason::for_udp(it)
    }
    fn reason_code(it: &Reason) -> &'static str {
        Reason::code(it)
    }
    has!(Reason: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + Display);
    fn match_via(it: Via) {
        match it {
            Via::Dns => {}
            Via::Tls => {}
            Via::Http => {}
            Via::Tcp => {}
            Via::Udp => {}
            Via::Ip => {}
        }
    }
    has!(Via: Send + Sync + Clone + Copy + Debug + PartialEq + Eq + Hash);
    fn make_refusal(
        via: Via,
        name: Option<fence_core::name::Name>,
        addr: Option<std::net::IpAddr>,
        port: Option<u16>,
        reason: Reason,
    ) -> Refusal {
        Refusal {
            via,
            name,
            addr,
            port,
            reason,
        }
    }
    fn refusal_suggestion(it: &Refusal) -> Option<String> {
        Refusal::suggestion(it)
    }
    fn refusal_for_program(it: &Refusal) -> String {
        Refusal::for_program(it)
    }
    fn refusal_target(it: &Refusal) -> String {
        Refusal::target(it)
    }
    has!(Refusal: Send + Sync + Clone + Debug + PartialEq + Eq + Hash + Display);
}

mod core_why {
    use super::*;
    use fence_core::why::{Explanation, explain};

    fn make_explanation(
        allowed: bool,
        rule: Option<fence_core::verdict::RuleText>,
        line: String,
    ) -> Explanation {
        Explanation {
            allowed,
            rule,
            line,
        }
    }
    has!(Explanation: Send + Sync + Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned);
    fn call_explain(
        a: &fence_core::policy::Policy,
        b: &str,
        c: &[std::net::IpAddr],
    ) -> Result<Explanation, String> {
        explain(a, b, c)
    }
}

mod presets_probes {
    use super::*;
    use fence_presets::probes::{ALL, Probe, get};

    fn make_probe(
        name: &'static str,
        clients: &'static [&'static str],
        script: &'static str,
    ) -> Probe {
        Probe {
            name,
            clients,
            script,
        }
    }
    has!(Probe: Send + Sync + Debug);
    fn read_all() -> &'static [Probe; 5] {
        &ALL
    }
    fn call_get(a: &str) -> Option<&'static Probe> {
        get(a)
    }
}

mod presets_profiles {
    use super::*;
    use fence_presets::profiles::{AGENTS, Agent, Login, PROVIDERS, get};

    fn read_agent(it: &Agent) {
        let _: &&'static str = &it.name;
        let _: &&'static str = &it.program;
        let _: &&'static [&'static str] = &it.keys;
        let _: &bool = &it.takes_any_provider;
        let _: &bool = &it.always_an_image;
        let _: &Option<Login> = &it.login;
        let _: &&'static str = &it.usage;
    }
    fn agent_agentfile(it: &Agent, b: bool, c: &[&str], d: &[&str]) -> String {
        Agent::agentfile(it, b, c, d)
    }
    has!(Agent: Send + Sync);
    fn make_login(
        folder: &'static str,
        command: &'static [&'static str],
        presets: &'static [&'static str],
        how: &'static str,
    ) -> Login {
        Login {
            folder,
            command,
            presets,
            how,
        }
    }
    has!(Login: Send + Sync);
    const _: [(&str, &str); 5] = PROVIDERS;
    const _: &[Agent] = AGENTS;
    fn call_get(a: &str) -> Option<&'static Agent> {
        get(a)
    }
}

mod presets {
    use super::*;
    use fence_presets::{REGISTRIES, get, names};

    const _: [&str; 5] = REGISTRIES;
    fn call_get(a: &str) -> Option<&'static str> {
        get(a)
    }
    fn call_names() -> impl Iterator<Item = &'static str> {
        names()
    }
}
