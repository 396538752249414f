//! What nftnl's safe layer lacks: elements with timeouts, tproxy and log. Its batch takes half a
//! megabyte, so messages are written one by one. All of the firewall's `unsafe` is here.

use std::ffi::{CStr, CString, c_char};
use std::net::Ipv4Addr;
use std::ptr::NonNull;

use fence_core::ruleset::TABLE;
use fence_init::nftables::{MAX_ELEMENTS, MAX_KEY, edit_kind};
use nftnl::nftnl_sys as sys;
use nftnl::set::Set;
use nftnl::{MsgType, NlMsg, ProtoFamily, Table};

/// More than any table, chain, rule or set message that we make, elements aside.
pub const MESSAGE_ROOM: usize = 2048;
/// The largest key, with flags, a timeout and their attribute headers.
const ELEMENT_ROOM: usize = 64;

pub struct Element<'a> {
    pub key: &'a [u8],
    pub timeout_ms: Option<u64>,
    pub ends_interval: bool,
}

pub fn table() -> Table {
    Table::new(c_string(TABLE), ProtoFamily::Inet)
}

/// The message that adds a table, a chain or a rule.
pub fn add(object: &impl NlMsg) -> Vec<u8> {
    // SAFETY: our rules have a few expressions each, far less than the room given.
    written(MESSAGE_ROOM, |buffer| unsafe {
        object.write(buffer.cast(), 0, MsgType::Add)
    })
}

pub fn edit_set<'a>(
    name: &str,
    delete: bool,
    elements: impl ExactSizeIterator<Item = Element<'a>>,
) -> Vec<u8> {
    assert!(elements.len() <= MAX_ELEMENTS);
    let (room, table) = (MESSAGE_ROOM + elements.len() * ELEMENT_ROOM, table());
    // Only the set's name is sent, so the type of its key does not matter.
    let set = Set::<Ipv4Addr>::new_named(&c_string(name), 0, &table, ProtoFamily::Inet);
    elements.for_each(|element| push(&set, &element));
    let ((kind, flags), family) = (edit_kind(delete), ProtoFamily::Inet as u16);
    // SAFETY: the room covers each element, whose key `push` has bounded.
    written(room, |buffer| unsafe {
        let header = sys::nftnl_nlmsg_build_hdr(buffer, kind as u16, family, flags as u16, 0);
        sys::nftnl_set_elems_nlmsg_build_payload(header, set.as_ptr().as_ptr());
    })
}

fn push(set: &Set<'_, Ipv4Addr>, element: &Element<'_>) {
    assert!(element.key.len() <= MAX_KEY);
    let (key, length) = (element.key.as_ptr().cast(), element.key.len() as u32);
    // SAFETY: the element is checked for null, the key is copied, and the set takes ownership.
    unsafe {
        let raw = sys::nftnl_set_elem_alloc();
        assert!(!raw.is_null(), "out of memory");
        sys::nftnl_set_elem_set(raw, sys::NFTNL_SET_ELEM_KEY as u16, key, length);
        if let Some(timeout) = element.timeout_ms {
            sys::nftnl_set_elem_set_u64(raw, sys::NFTNL_SET_ELEM_TIMEOUT as u16, timeout);
        }
        if element.ends_interval {
            let flags = libc::NFT_SET_ELEM_INTERVAL_END as u32;
            sys::nftnl_set_elem_set_u32(raw, sys::NFTNL_SET_ELEM_FLAGS as u16, flags);
        }
        sys::nftnl_set_elem_add(set.as_ptr().as_ptr(), raw);
    }
}

/// `write` puts one netlink message at the pointer, which has `room` zeroed bytes. libnftnl knows no bound.
fn written(room: usize, write: impl FnOnce(*mut c_char)) -> Vec<u8> {
    // Words, since netlink headers are aligned to four bytes.
    let mut words = vec![0u32; room / 4];
    write(words.as_mut_ptr().cast());
    let message = &words[..(words[0] as usize).div_ceil(4)];
    message.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn c_string(name: &str) -> CString {
    CString::new(name).expect("our names hold no NUL")
}

/// Any expression, by its kernel name and its attributes' bytes.
pub struct Expression {
    name: &'static CStr,
    attributes: Vec<(u32, Vec<u8>)>,
}

impl Expression {
    fn new<const N: usize>(name: &'static CStr, numbers: [(u32, i32); N]) -> Self {
        let attributes = numbers.map(|(attribute, value)| (attribute, value.to_ne_bytes().into()));
        Self {
            name,
            attributes: attributes.into(),
        }
    }

    fn with(mut self, attribute: u32, value: &[u8]) -> Self {
        self.attributes.push((attribute, value.into()));
        self
    }

    pub fn payload(base: i32, offset: i32, length: i32, register: i32) -> Self {
        Self::new(
            c"payload",
            [
                (sys::NFTNL_EXPR_PAYLOAD_BASE, base),
                (sys::NFTNL_EXPR_PAYLOAD_OFFSET, offset),
                (sys::NFTNL_EXPR_PAYLOAD_LEN, length),
                (sys::NFTNL_EXPR_PAYLOAD_DREG, register),
            ],
        )
    }

    pub fn immediate(register: i32, value: &[u8]) -> Self {
        Self::new(c"immediate", [(sys::NFTNL_EXPR_IMM_DREG, register)])
            .with(sys::NFTNL_EXPR_IMM_DATA, value)
    }

    pub fn lookup(set: &str) -> Self {
        Self::new(c"lookup", [(sys::NFTNL_EXPR_LOOKUP_SREG, libc::NFT_REG_1)]).with(
            sys::NFTNL_EXPR_LOOKUP_SET,
            c_string(set).as_bytes_with_nul(),
        )
    }

    pub fn notrack() -> Self {
        Self::new(c"notrack", [])
    }

    pub fn log(group: u16) -> Self {
        Self::new(c"log", []).with(sys::NFTNL_EXPR_LOG_GROUP, &group.to_ne_bytes())
    }

    /// To the address in register 1 and the port in register 2.
    pub fn tproxy(family: i32) -> Self {
        Self::new(
            c"tproxy",
            [
                (sys::NFTNL_EXPR_TPROXY_FAMILY, family),
                (sys::NFTNL_EXPR_TPROXY_REG_ADDR, libc::NFT_REG_1),
                (sys::NFTNL_EXPR_TPROXY_REG_PORT, libc::NFT_REG_2),
            ],
        )
    }
}

impl nftnl::expr::Expression for Expression {
    fn to_expr(&self, _: &nftnl::Rule<'_>) -> NonNull<sys::nftnl_expr> {
        // SAFETY: allocates; the result is checked.
        let expression = NonNull::new(unsafe { sys::nftnl_expr_alloc(self.name.as_ptr()) });
        let expression = expression.expect("libnftnl knows this expression");
        for (attribute, value) in &self.attributes {
            // SAFETY: the constructors give each attribute the width that libnftnl reads, and it copies them.
            unsafe {
                sys::nftnl_expr_set(
                    expression.as_ptr(),
                    *attribute as u16,
                    value.as_ptr().cast(),
                    value.len() as u32,
                )
            };
        }
        expression
    }
}
