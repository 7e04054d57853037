//! Resolves a granted name once, and connects only to those of its addresses that the grant can mean.

use std::io;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use nix::errno::Errno;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::Egress;
use crate::model::net::{NetRule, Target};

/// Names a file in the format of /etc/hosts, which is consulted for tools before that one.
const HOSTS_VARIABLE: &str = "TOOLBAY_HOSTS_FILE";
const PATIENCE: Duration = Duration::from_secs(10);

impl Egress {
    pub(super) async fn dial(&self, rule: &NetRule, target: &Target, port: u16) -> io::Result<TcpStream> {
        let addresses = resolve(target, port).await?;
        let is_listed =
            |address: IpAddr| self.rules.iter().any(|rule| rule.covers(&Target::Address(address), port));
        let is_allowed =
            |address: &IpAddr| is_listed(*address) || (rule.may_lead_to(*address) && !is_our_own(*address));
        let mut failure = None;
        for address in addresses.iter().copied().filter(is_allowed) {
            match timeout(PATIENCE, TcpStream::connect((address, port)))
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()))
            {
                Ok(server) => return server.set_nodelay(true).map(|()| server),
                Err(error) => failure = Some(error),
            }
        }
        if let (None, Some(address)) = (&failure, addresses.first()) {
            let address = Target::Address(*address);
            let what = format!("a connection to {target}:{port}, whose address {address} is not public");
            self.denials.blocked(&what, "net", "net", &format!("{address}:{port}"));
        }
        Err(failure.unwrap_or_else(|| Errno::EACCES.into()))
    }
}

async fn resolve(target: &Target, port: u16) -> io::Result<Vec<IpAddr>> {
    let name = match target {
        _ if target.is_localhost() => {
            return Ok(vec![[127, 0, 0, 1].into(), std::net::Ipv6Addr::LOCALHOST.into()]);
        }
        Target::Address(address) => return Ok(vec![*address]),
        Target::Name(name) => name.as_str(),
    };
    let listed: Vec<IpAddr> =
        hosts_file().into_iter().filter(|(_, listed)| listed == target).map(|(address, _)| address).collect();
    if !listed.is_empty() {
        return Ok(listed);
    }
    let found = lookup_host((name, port)).await.map_err(|_| Errno::EHOSTUNREACH)?;
    let mut addresses: Vec<IpAddr> = found.map(|address| address.ip().to_canonical()).collect();
    // A machine with a broken IPv6 route would make each connection wait.
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
}

pub(super) fn hosts_file() -> Vec<(IpAddr, Target)> {
    let files = std::env::var_os(HOSTS_VARIABLE).into_iter().chain(["/etc/hosts".into()]);
    let text: String = files.filter_map(|file| Some(std::fs::read_to_string(file).ok()? + "\n")).collect();
    let entries = text.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse::<IpAddr>().ok()?.to_canonical();
        Some(words.filter_map(Target::parse).map(move |name| (address, name)))
    });
    entries.flatten().collect()
}

/// Only an address of this machine can be bound to.
fn is_our_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}
