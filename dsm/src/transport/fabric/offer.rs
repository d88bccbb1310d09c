//! Asks libfabric what it offers.

use std::{
    ffi::{CString, c_char, c_int},
    net::IpAddr,
    ptr::{self, NonNull},
    rc::Rc,
    slice,
};

use farside_os::{foreign::allocate_string, library::text, net::ip_of};

use super::{
    abi::*,
    hardware::{Adapters, Medium},
    library::Library,
    unavailable,
};
use crate::{Config, Result, Transport};

/// Every registration mode that farside can work under. A provider clears those it does not need.
const REGISTRATION_MODES: [(c_int, &str); 5] = [
    (FI_MR_LOCAL, "LOCAL"),
    (FI_MR_VIRT_ADDR, "VIRT_ADDR"),
    (FI_MR_ALLOCATED, "ALLOCATED"),
    (FI_MR_PROV_KEY, "PROV_KEY"),
    (FI_MR_ENDPOINT, "ENDPOINT"),
];

/// Owns a list of `fi_info`.
#[derive(Debug)]
struct List {
    library: Library,
    first: NonNull<fi_info>,
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the library allocated the list, and `malloc` the names that were added to it.
        unsafe { (self.library.free_info)(self.first.as_ptr()) }
    }
}

/// One provider on one adapter.
#[derive(Debug)]
pub(super) struct Offer {
    _list: Rc<List>,
    /// An entry of the list.
    pub(super) info: NonNull<fi_info>,
    pub(super) terms: Terms,
}

/// What an offer says, in safe form.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub(super) provider: String,
    pub(super) fabric: String,
    pub(super) domain: String,
    pub(super) medium: Medium,
    pub(super) protocol: u32,
    pub(super) address_format: u32,
    pub(super) ip: Option<IpAddr>,
    registration_mode: c_int,
    pub(super) key_bytes: usize,
    pub(super) largest_transfer: usize,
    pub(super) send_queue: usize,
    pub(super) receive_queue: usize,
}

impl Offer {
    /// Those that the settings allow, in libfabric's order.
    pub(super) fn list(library: Library, config: &Config) -> Result<Vec<Self>> {
        let (adapters, is_efa) = (Adapters::find(), |offer: &Self| offer.terms.provider == "efa");
        let mut offers = Self::query(library, config, &adapters, 0)?;
        // Unless told that all peers are remote, EFA keeps files in `/dev/shm`, which a killed rank
        // would leave. It still reaches this host's ranks then, which other providers may not.
        if offers.iter().any(is_efa) {
            offers.retain(|offer| !is_efa(offer));
            let remote = Self::query(library, config, &adapters, FI_REMOTE_COMM)?;
            offers.splice(..0, remote.into_iter().filter(is_efa));
        }
        offers.retain(|Self { terms, .. }| {
            let is_allowed = terms.medium.network.suits_auto(config.trusted_network);
            // Not every provider heeds this hint.
            let is_named = config.fabric_domain.as_ref().is_none_or(|it| *it == terms.domain);
            // It runs on this very library.
            let is_own = terms.provider == OWN_PROVIDER;
            is_named && !is_own && (is_allowed || config.transport != Transport::Auto)
        });
        Ok(offers)
    }

    fn query(
        library: Library,
        config: &Config,
        adapters: &Adapters,
        capabilities: u64,
    ) -> Result<Vec<Self>> {
        let (hints, mut first) = (hints(library, config, capabilities)?, ptr::null_mut());
        let (version, null) = (library.api_version(), ptr::null());
        // SAFETY: the hints are live, and `first` is writable.
        let code =
            unsafe { (library.get_info)(version, null, null, 0, hints.first.as_ptr(), &mut first) };
        if code != -FI_ENODATA {
            library.check("list its providers", code)?;
        }
        let Some(first) = NonNull::new(first) else { return Ok(Vec::new()) };
        let list = Rc::new(List { library, first });
        // SAFETY: the list is live, and the library has filled it in.
        let entries =
            std::iter::successors(Some(first), |it| NonNull::new(unsafe { it.read() }.next));
        // SAFETY: as above.
        let terms = |info| unsafe { Terms::read(info, adapters) };
        Ok(entries.map(|info| Self { _list: list.clone(), info, terms: terms(info) }).collect())
    }
}

pub(super) fn has_own_provider(library: Library) -> Result<bool> {
    let mut config = Config::new(crate::Key::random()?);
    config.fabric_provider = Some(OWN_PROVIDER.into());
    Ok(!Offer::query(library, &config, &Adapters::find(), 0)?.is_empty())
}

fn hints(library: Library, config: &Config, capabilities: u64) -> Result<List> {
    // SAFETY: with null, it allocates a zeroed `fi_info` and its attributes.
    let first = NonNull::new(unsafe { (library.copy_info)(ptr::null()) });
    let first = first.ok_or_else(|| unavailable("libfabric has run out of memory".into()))?;
    // SAFETY: all of it was just allocated, and nothing else refers to it.
    unsafe {
        let hints = &mut *first.as_ptr();
        hints.caps = FI_MSG | FI_RMA | capabilities;
        // Each operation has a context of the larger kind, and none carries completion data.
        hints.mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
        (*hints.ep_attr).r#type = FI_EP_RDM;
        (*hints.tx_attr).op_flags = FI_DELIVERY_COMPLETE;
        (*hints.fabric_attr).prov_name = allocate(config.fabric_provider.as_deref());
        let domain = &mut *hints.domain_attr;
        domain.name = allocate(config.fabric_domain.as_deref());
        (domain.threading, domain.resource_mgmt) = (FI_THREAD_SAFE, FI_RM_ENABLED);
        domain.mr_mode = REGISTRATION_MODES.iter().fold(0, |all, (mode, _)| all | mode);
    }
    Ok(List { library, first })
}

/// A copy for `fi_freeinfo` to free.
fn allocate(name: Option<&str>) -> *mut c_char {
    // With a NUL in it, it is the name of nothing.
    let name = name.map(|name| CString::new(name).unwrap_or_else(|_| c"?".into()));
    name.map_or(ptr::null_mut(), |name| allocate_string(&name))
}

pub(super) fn none_fits(library: Library, config: &Config) -> crate::Error {
    let named = |what: &str, name: &Option<String>| {
        name.as_ref().map_or(String::new(), |name| format!(" {what} `{name}`"))
    };
    unavailable(format!(
        "{} has no provider{}{} with reliable messages and delivery-complete RMA; see what \
         `fi_info -t FI_EP_RDM -c FI_RMA` lists, and check FARSIDE_FABRIC_PROVIDER, \
         FARSIDE_FABRIC_DOMAIN and FI_PROVIDER",
        library.name(),
        named("called", &config.fabric_provider),
        named("on", &config.fabric_domain),
    ))
}

impl Terms {
    /// # Safety
    /// `info` must be a live entry that `fi_getinfo` gave.
    unsafe fn read(info: NonNull<fi_info>, adapters: &Adapters) -> Self {
        // SAFETY: such an entry has all its attributes, and an address of the length it states.
        unsafe {
            let info = info.read();
            let domain = *info.domain_attr;
            let is_socket = (FI_SOCKADDR..=FI_SOCKADDR_IN6).contains(&info.addr_format);
            let source = (is_socket && !info.src_addr.is_null())
                .then(|| slice::from_raw_parts(info.src_addr, info.src_addrlen));
            let (provider, name) = (text((*info.fabric_attr).prov_name), text(domain.name));
            Self {
                medium: adapters.medium(&provider, &name),
                provider,
                fabric: text((*info.fabric_attr).name),
                domain: name,
                protocol: (*info.ep_attr).protocol,
                address_format: info.addr_format,
                ip: source.and_then(ip_of),
                registration_mode: domain.mr_mode,
                key_bytes: domain.mr_key_size,
                largest_transfer: (*info.ep_attr).max_msg_size,
                send_queue: (*info.tx_attr).size,
                receive_queue: (*info.rx_attr).size,
            }
        }
    }

    pub(super) fn needs(&self, registration_mode: c_int) -> bool {
        self.registration_mode & registration_mode != 0
    }

    pub(super) fn registration_modes(&self) -> impl Iterator<Item = &'static str> {
        REGISTRATION_MODES.into_iter().filter(|&(mode, _)| self.needs(mode)).map(|(_, name)| name)
    }
}
