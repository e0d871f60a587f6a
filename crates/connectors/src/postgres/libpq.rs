//! Connection settings as libpq finds them: the URL, then a service file, then `PG*` variables, then `.pgpass`.
//!
//! No error here quotes a value. A misplaced character can move a password into any part of a URL.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use semel_core::{Error, Result};
use tokio_postgres::Config;

use crate::address::{percent_decode, query_pairs};

pub type Pairs = BTreeMap<String, String>;

/// Each setting's name, its variable, and whether the driver takes it as it is.
const KNOWN: [(&str, &str, bool); 24] = [
    ("host", "PGHOST", false),
    ("hostaddr", "PGHOSTADDR", false),
    ("port", "PGPORT", false),
    ("dbname", "PGDATABASE", true),
    ("user", "PGUSER", true),
    ("password", "PGPASSWORD", false),
    ("passfile", "PGPASSFILE", false),
    ("service", "PGSERVICE", false),
    ("options", "PGOPTIONS", true),
    ("application_name", "PGAPPNAME", true),
    ("connect_timeout", "PGCONNECT_TIMEOUT", true),
    ("client_encoding", "", false),
    ("gssencmode", "", false),
    ("sslmode", "PGSSLMODE", false),
    ("sslrootcert", "PGSSLROOTCERT", false),
    ("sslcert", "PGSSLCERT", false),
    ("sslkey", "PGSSLKEY", false),
    ("sslnegotiation", "PGSSLNEGOTIATION", true),
    ("channel_binding", "PGCHANNELBINDING", true),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", true),
    ("keepalives", "", true),
    ("keepalives_idle", "", true),
    ("keepalives_interval", "", true),
    ("keepalives_count", "", false),
];

const DEFAULTS: [(&str, &str); 5] = [
    ("application_name", "semel"),
    ("connect_timeout", "10"),
    ("keepalives_idle", "15"),
    ("keepalives_interval", "5"),
    ("sslmode", "prefer"),
];

/// It has no `Debug`, since it holds a password.
#[derive(Clone)]
pub struct Settings {
    pairs: Pairs,
    pub servers: Vec<Server>,
    home: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    pub port: u16,
    address: Option<std::net::IpAddr>,
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let host =
            if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.replace('/', "%2F") };
        write!(formatter, "{host}:{}", self.port)
    }
}

fn invalid(setting: &str) -> Error {
    Error::usage(format!("the PostgreSQL setting `{setting}` is not valid")).hint(
        "an address is postgres://user@host:5432/db?table=NAME; percent-encode any @ / ? & % in a password",
    )
}

pub fn parse_url(url: &str) -> Result<Pairs> {
    let (_, rest) = url.split_once("://").ok_or_else(|| invalid("host"))?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<&str>, Vec<&str>) = (servers.split(','))
        .map(|server| match server.strip_prefix('[').and_then(|server| server.split_once(']')) {
            Some((host, port)) => (host, port.trim_start_matches(':')),
            None => server.split_once(':').unwrap_or((server, "")),
        })
        .unzip();
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let mut pairs = given
        .map(|(name, value)| Ok((name.to_owned(), percent_decode(value)?)))
        .collect::<Result<Pairs>>()?;
    pairs.extend(query_pairs(query)?);
    Ok(pairs)
}

impl Settings {
    pub fn new(mut pairs: Pairs, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name: &str| {
            Some(name).filter(|name| !name.is_empty()).and_then(&variable).filter(|value| !value.is_empty())
        };
        let home = PathBuf::from(variable("HOME").unwrap_or_default());
        let service = pairs.get("service").cloned().or_else(|| variable("PGSERVICE"));
        let file = variable("PGSERVICEFILE").map_or_else(|| home.join(".pg_service.conf"), PathBuf::from);
        let from_service =
            service.map(|service| read_service(&file, &service)).transpose()?.unwrap_or_default();
        let from_variables =
            KNOWN.iter().filter_map(|(name, known, _)| Some((name.to_string(), variable(known)?)));
        let defaults = DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned()));
        for (name, value) in from_service.into_iter().chain(from_variables).chain(defaults) {
            pairs.entry(name).or_insert(value);
        }
        if let Some(unknown) = pairs.keys().find(|name| KNOWN.iter().all(|(known, ..)| known != name)) {
            let is_a_word = unknown.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
            return Err(invalid(if is_a_word { unknown } else { "?" }));
        }
        let user =
            pairs.entry("user".to_owned()).or_insert_with(|| whoami::username().unwrap_or_default()).clone();
        pairs.entry("dbname".to_owned()).or_insert(user);
        let settings = Self { servers: servers(&pairs)?, pairs, home };
        settings.shared_config()?;
        Ok(settings)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.get(name).map(String::as_str)
    }

    /// The file that a setting names, or else the usual one in the home folder, if that exists.
    pub fn file(&self, name: &str, usual: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).or_else(|| Some(self.home.join(usual)).filter(|path| path.exists()))
    }

    pub fn address(&self) -> String {
        let servers: Vec<String> = self.servers.iter().map(Server::to_string).collect();
        format!("postgres://{}@{}/{}", self.pairs["user"], servers.join(","), self.pairs["dbname"])
    }

    fn shared_config(&self) -> Result<Config> {
        let mut text = String::new();
        for (name, value) in
            KNOWN.iter().filter(|(.., direct)| *direct).filter_map(|(name, ..)| Some((name, self.get(name)?)))
        {
            text += &format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"));
            text.parse::<Config>().map_err(|_| invalid(name))?;
        }
        let mut config: Config = text.parse().map_err(|_| invalid("?"))?;
        config.keepalives_retries(
            self.get("keepalives_count").unwrap_or("3").parse().map_err(|_| invalid("keepalives_count"))?,
        );
        Ok(config)
    }

    pub fn config(&self, server: &Server) -> Result<Config> {
        let mut config = self.shared_config()?;
        config.host(&server.host).port(server.port);
        if let Some(address) = server.address {
            config.hostaddr(address);
        }
        if let Some(password) =
            self.get("password").map(str::to_owned).or_else(|| self.stored_password(server))
        {
            config.password(password);
        }
        Ok(config)
    }

    fn stored_password(&self, server: &Server) -> Option<String> {
        let path = self.file("passfile", ".pgpass")?;
        if fs::metadata(&path).ok()?.permissions().mode() & 0o077 != 0 {
            tracing::warn!(
                "{} is ignored, since others can read it; chmod 600 makes it private",
                path.display()
            );
            return None;
        }
        let (text, port) = (fs::read_to_string(path).ok()?, server.port.to_string());
        let hosts = [&*server.host, if server.is_socket() { "localhost" } else { "*" }];
        text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
            let [host, found_port, database, user, password, ..] = &password_fields(line)[..] else {
                return None;
            };
            let fits = |found: &String, wanted: &str| found == "*" || found == wanted;
            let is_match = hosts.iter().any(|wanted| fits(host, wanted)) && fits(found_port, &port);
            (is_match && fits(database, &self.pairs["dbname"]) && fits(user, &self.pairs["user"]))
                .then(|| password.clone())
        })
    }
}

fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut letters) = (Vec::new(), String::new(), line.chars());
    while let Some(letter) = letters.next() {
        match letter {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(letters.next().unwrap_or('\\')),
            _ => field.push(letter),
        }
    }
    fields.push(field);
    fields
}

fn servers(pairs: &Pairs) -> Result<Vec<Server>> {
    let list = |name: &str| pairs.get(name).map_or("", String::as_str).split(',').collect::<Vec<_>>();
    let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let servers = (0..hosts.len().max(addresses.len())).map(|index| {
        let port = ports.get(index).unwrap_or(&ports[0]);
        let port = if port.is_empty() { 5432 } else { port.parse().map_err(|_| invalid("port"))? };
        let [host, address] =
            [&hosts, &addresses].map(|list| list.get(index).copied().filter(|given| !given.is_empty()));
        let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
        let host = host
            .or(address)
            .or_else(|| ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket))
            .unwrap_or("localhost");
        let address = address.map(str::parse).transpose().map_err(|_| invalid("hostaddr"))?;
        Ok(Server { host: host.to_owned(), port, address })
    });
    servers.collect()
}

fn read_service(path: &Path, service: &str) -> Result<Pairs> {
    let (text, heading) = (fs::read_to_string(path).unwrap_or_default(), format!("[{service}]"));
    let mut lines =
        text.lines().map(str::trim).filter(|line| !line.starts_with('#')).skip_while(|line| *line != heading);
    lines
        .next()
        .ok_or_else(|| Error::usage(format!("{} doesn't define that PostgreSQL service", path.display())))?;
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(url: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::new(parse_url(url)?, |wanted| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_url_comes_before_the_environment() {
        let variables = [("PGHOST", "env"), ("PGPORT", "7"), ("PGUSER", "eve"), ("PGDATABASE", "envdb")];
        let cases = [
            ("postgres://", "postgres://eve@env:7/envdb"),
            ("postgres://ann:p%40ss@a:1,[::1]:2/db", "postgres://ann@a:1,[::1]:2/db"),
            ("postgres://ann:p@s/s@host/db?port=9", "postgres://ann@host:9/db"),
            ("postgresql:///db?host=/run/pg", "postgres://eve@%2Frun%2Fpg:7/db"),
        ];
        for (url, address) in cases {
            assert_eq!(settings(url, &variables).unwrap().address(), address);
        }
    }

    #[test]
    fn no_error_shows_a_password() {
        for url in [
            "postgres://ann:hunter2",
            "postgres://ann:hun?ter2@host/db",
            "postgres://a:1?hunter2@h/d?x=y",
            "postgres://h?connect_timeout=hunter2",
        ] {
            let error = settings(url, &[]).err().unwrap();
            assert!(!format!("{error:?}").contains("ter2"), "{error:?}");
        }
    }

    #[test]
    fn a_service_and_a_password_come_from_their_files() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join(".pg_service.conf"), "[other]\nhost=x\n[shop]\nhost=db\nuser = ann\n")
            .unwrap();
        let pgpass = home.path().join(".pgpass");
        fs::write(&pgpass, "db:1:*:ann:wrong\n*:5432:*:ann:a\\:b\\\\\n").unwrap();
        let found = settings("postgres://?service=shop", &[("HOME", home.path().to_str().unwrap())]).unwrap();
        for (mode, password) in [(0o644, None), (0o600, Some(&b"a:b\\"[..]))] {
            fs::set_permissions(&pgpass, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(found.config(&found.servers[0]).unwrap().get_password(), password);
        }
    }
}
