//! A TCP proxy on loopback that loses or holds up one chosen request.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

/// What happens to the chosen request. A request is what one read from the client gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The connection is cut before the server sees it.
    LoseRequest,
    /// The server gets it, and the connection is cut when the reply comes.
    LoseReply,
    /// The server gets it, and nothing comes back any more. The connection stays open.
    Silence,
    /// It waits for [`Proxy::release`], and both sides keep waiting.
    Hold,
    /// The client is cut off at once, and the server gets it at [`Proxy::release`].
    Delay,
}

#[derive(Default)]
struct Plan {
    armed: Option<(Vec<u8>, usize, Fault)>,
    requests: usize,
    has_fired: bool,
    is_released: bool,
}

/// Forwards to one port of this machine.
pub struct Proxy {
    port: u16,
    shared: Arc<(Mutex<Plan>, Condvar)>,
    is_closed: Arc<AtomicBool>,
}

impl Proxy {
    /// Starts listening.
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            shared: Arc::default(),
            is_closed: Arc::default(),
        };
        let (shared, is_closed) = (proxy.shared.clone(), proxy.is_closed.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::SeqCst)) {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                    let shared = shared.clone();
                    thread::spawn(move || relay(client, server, &shared));
                }
            }
        });
        proxy
    }

    /// Its own port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Chooses the request that contains `pattern`, after letting `skip` such requests pass.
    pub fn arm(&self, pattern: &str, skip: usize, fault: Fault) {
        *self.shared.0.lock().unwrap() =
            Plan { armed: Some((pattern.into(), skip, fault)), ..Plan::default() };
    }

    /// Whether the chosen request has come.
    pub fn has_fired(&self) -> bool {
        self.shared.0.lock().unwrap().has_fired
    }

    /// How many requests have come since it was armed or started.
    pub fn requests(&self) -> usize {
        self.shared.0.lock().unwrap().requests
    }

    /// Lets a request that was held or delayed go on.
    pub fn release(&self) {
        self.shared.0.lock().unwrap().is_released = true;
        self.shared.1.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.release();
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Plan {
    fn judge(&mut self, request: &[u8]) -> Option<Fault> {
        self.requests += 1;
        let matches = |pattern: &[u8]| {
            pattern.is_empty() || request.windows(pattern.len()).any(|window| window == pattern)
        };
        let (_, skip, _) = self.armed.as_mut().filter(|(pattern, ..)| matches(pattern))?;
        if *skip > 0 {
            *skip -= 1;
            return None;
        }
        self.has_fired = true;
        self.armed.take().map(|(.., fault)| fault)
    }
}

fn relay(mut client: TcpStream, mut server: TcpStream, (plan, released): &(Mutex<Plan>, Condvar)) {
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let fate = Arc::new(Mutex::new(None));
    let (replies_to, replies_from, replies_fate) =
        (client.try_clone().unwrap(), server.try_clone().unwrap(), fate.clone());
    thread::spawn(move || relay_replies(replies_from, replies_to, &replies_fate));
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let fault = plan.lock().unwrap().judge(&buffer[..length]);
        if fault.is_some() {
            *fate.lock().unwrap() = fault;
        }
        if matches!(fault, Some(Fault::LoseRequest | Fault::Delay)) {
            let _ = client.shutdown(Shutdown::Both);
        }
        if matches!(fault, Some(Fault::Hold | Fault::Delay)) {
            drop(released.wait_while(plan.lock().unwrap(), |plan| !plan.is_released));
        }
        if fault == Some(Fault::LoseRequest) || server.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Write);
}

fn relay_replies(mut server: TcpStream, mut client: TcpStream, fate: &Mutex<Option<Fault>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = server.read(&mut buffer) {
        let fate = *fate.lock().unwrap();
        match fate {
            Some(Fault::LoseReply) => break,
            Some(Fault::Silence | Fault::Delay) => {}
            _ if client.write_all(&buffer[..length]).is_err() => break,
            _ => {}
        }
    }
    let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
}
