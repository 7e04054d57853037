//! A tool's way out to the network: only to what its rules name, and to the address that was checked.
//!
//! A client may use the HTTP proxy in its environment, or look a name up and connect. A look-up gives an
//! address that only stands for the name, so the tool learns nothing and can send nothing through DNS.

mod dial;
mod dns;
mod opening;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use self::opening::Opening;
use super::Denials;
use super::broker::errno;
use crate::model::lock;
use crate::model::net::{NetRule, Target};

/// From the range that is set aside for tests of equipment, as are the stand-ins after it.
pub(super) const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 1), 3128);
const FIRST_STAND_IN: u32 = PROXY.ip().to_bits() + 1;
const MAX_NAMES: usize = 4096;
const DNS_PORT: u16 = 53;

pub(super) struct Egress {
    rules: Vec<NetRule>,
    /// The names that were looked up, in the order of their stand-in addresses.
    names: Mutex<Vec<Target>>,
    denials: Arc<Denials>,
}

/// Our end of a connection that the tool has been given, and what it expects there.
pub(super) struct Service(TcpStream, Expecting);

enum Expecting {
    Resolver,
    Proxy,
    Web(Target, u16),
}

impl Egress {
    pub(super) fn new(rules: Vec<NetRule>, denials: Arc<Denials>) -> Egress {
        Egress { rules, names: Mutex::default(), denials }
    }

    /// The socket to give the tool, and our part in the conversation if we have one.
    pub(super) async fn connect(&self, address: SocketAddr) -> Result<(OwnedFd, Option<Service>), Errno> {
        let port = address.port();
        let meanings = self.meanings(address.ip());
        let expecting = match meanings.iter().find_map(|target| Some((target, self.rule_for(target, port)?)))
        {
            Some((target, rule)) if rule.is_raw => {
                let socket = self.dial(rule, target, port).await.and_then(TcpStream::into_std);
                return Ok((socket.map_err(errno)?.into(), None));
            }
            Some((target, _)) => Expecting::Web(target.clone(), port),
            None if address == PROXY.into() => Expecting::Proxy,
            None if port == DNS_PORT => Expecting::Resolver,
            None => {
                self.refuse(&meanings[0], port, !matches!(port, 80 | 443));
                return Err(Errno::EACCES);
            }
        };
        let (theirs, ours) = tcp_pair().map_err(errno)?;
        Ok((theirs, Some(Service(ours, expecting))))
    }

    pub(super) async fn serve(&self, Service(mut tool, expecting): Service) {
        // The tool sees its connection end, and a denial has been recorded.
        let _ = match expecting {
            Expecting::Resolver => dns::serve(&mut tool, |name| self.stand_in(name)).await,
            Expecting::Proxy => self.proxy(&mut tool).await,
            Expecting::Web(target, port) => self.relay(&mut tool, &target, port, None, Vec::new()).await,
        };
    }

    async fn proxy(&self, tool: &mut TcpStream) -> io::Result<()> {
        let request = opening::read_proxy_request(tool).await?;
        let (target, port) = (&request.target, request.port);
        let Some(rule) = self.rule_for(target, port) else {
            self.refuse(target, port, false);
            return turn_away(tool, "403 Blocked by the toolbay sandbox").await;
        };
        let Ok(server) = self.dial(rule, target, port).await else {
            return turn_away(tool, "502 Cannot reach the host").await;
        };
        if request.is_tunnel {
            tool.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        }
        self.relay(tool, target, port, Some(server), request.forward).await
    }

    /// Many names share an address, so the tool's first words must name the host that it was allowed.
    async fn relay(
        &self,
        tool: &mut TcpStream,
        target: &Target,
        port: u16,
        server: Option<TcpStream>,
        mut first: Vec<u8>,
    ) -> io::Result<()> {
        let rule = self.rule_for(target, port).ok_or(io::ErrorKind::PermissionDenied)?;
        if !rule.is_raw {
            let is_same = |named: &Target| named == target || (named.is_localhost() && target.is_localhost());
            match opening::read(tool, &mut first).await? {
                Opening::Names(named) if is_same(&named) => {}
                Opening::Nameless if matches!(target, Target::Address(_)) => {}
                Opening::Names(named) => {
                    self.denials.record(format!(
                        "the sandbox blocked a connection to {target}:{port} that asked for {named}"
                    ));
                    return Ok(());
                }
                Opening::Nameless | Opening::Foreign => {
                    self.refuse(target, port, true);
                    return Ok(());
                }
            }
        }
        let mut server = match server {
            Some(server) => server,
            None => self.dial(rule, target, port).await?,
        };
        server.write_all(&first).await?;
        copy_bidirectional(tool, &mut server).await.map(drop)
    }

    /// A rule for any protocol is preferred, then an exact one.
    fn rule_for(&self, target: &Target, port: u16) -> Option<&NetRule> {
        self.rules
            .iter()
            .filter(|rule| rule.covers(target, port))
            .max_by_key(|rule| (rule.is_raw, !rule.is_wildcard))
    }

    /// What the tool may mean by an address. Never empty.
    fn meanings(&self, address: IpAddr) -> Vec<Target> {
        let index = if let IpAddr::V4(address) = address {
            address.to_bits().checked_sub(FIRST_STAND_IN)
        } else {
            None
        };
        match index.and_then(|index| lock(&self.names).get(index as usize).cloned()) {
            Some(name) => vec![name],
            None => {
                let listed = dial::hosts_file()
                    .into_iter()
                    .filter(|(listed, _)| *listed == address)
                    .map(|(_, name)| name);
                [Target::Address(address)].into_iter().chain(listed).collect()
            }
        }
    }

    /// Every name gets one, so that a denial can give the port as well.
    fn stand_in(&self, name: Target) -> Option<Ipv4Addr> {
        if name.is_localhost() {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let mut names = lock(&self.names);
        let index = names.iter().position(|known| *known == name).unwrap_or(names.len());
        if index == names.len() {
            let is_granted = self.rules.iter().any(|rule| rule.covers_host(&name));
            (index < if is_granted { MAX_NAMES } else { MAX_NAMES / 2 }).then(|| names.push(name))?;
        }
        Some((FIRST_STAND_IN + index as u32).into())
    }

    fn refuse(&self, target: &Target, port: u16, needs_raw: bool) {
        let shown = if target.is_localhost() { "localhost".to_owned() } else { target.to_string() };
        let grant = match port {
            _ if needs_raw => format!("tcp://{shown}:{port}"),
            80 | 443 => shown.clone(),
            _ => format!("{shown}:{port}"),
        };
        self.denials.blocked(&format!("a connection to {shown}:{port}"), "net", "net", &grant);
    }
}

async fn turn_away(tool: &mut TcpStream, status: &str) -> io::Result<()> {
    tool.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").as_bytes())
        .await
}

/// Two ends of a real TCP connection, since clients set TCP options on theirs. Nothing stays listening.
fn tcp_pair() -> io::Result<(OwnedFd, TcpStream)> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let theirs = std::net::TcpStream::connect(listener.local_addr()?)?;
    loop {
        let (ours, peer) = listener.accept()?;
        if peer == theirs.local_addr()? {
            theirs.set_nodelay(true).and(ours.set_nodelay(true)).and(ours.set_nonblocking(true))?;
            return Ok((theirs.into(), TcpStream::from_std(ours)?));
        }
    }
}
