package address

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// People share one URL between clients, so the parameters are those of
// go-redis, rueidis, redis-py, ioredis, Lettuce and StackExchange.Redis. Any
// other is refused, since a typo in a security setting must not pass.

// skipped lists the parameters that only tune another client, in that order.
const skipped = `
	auth_empty_password conn_max_idle_time conn_max_lifetime conn_max_lifetime_jitter conn_max_lifetime_reap_interval
	context_timeout_enabled dialer_retries disable_identity disableidentity failing_timeout_seconds identity_suffix
	identitysuffix idle_check_frequency idle_timeout max_active_conns max_concurrent_dials max_conn_age max_idle_conns
	max_redirects max_retries max_retry_backoff min_idle_conns min_retry_backoff pipeline_min_idle_conns pipeline_pool_size
	pipeline_read_buffer_size pipeline_write_buffer_size pool_fifo pool_size pool_timeout protocol read_only replica_only
	route_by_latency route_by_latency_tolerance route_randomly sentinel_auth_empty_password unstable_resp3
	use_disconnected_replicas dialer_retry_timeout read_buffer_size write_buffer_size

	client_cache

	cluster_error_retry_attempts decode_responses dynamic_startup_nodes encoding encoding_errors health_check_interval
	legacy_responses lib_name lib_version max_connections read_from_replicas reinitialize_steps require_full_coverage
	retry_on_error retry_on_timeout socket_keepalive socket_read_size

	autoresendunfulfilledcommands autoresubscribe blockingtimeout blockingtimeoutgrace clientinfotag disableclientinfo
	disconnecttimeout enableautopipelining enableofflinequeue enablereadycheck family keepalive lazyconnect
	maintendpointtype maintnotifications maintrelaxedcommandtimeout maintrelaxedsockettimeout maxloadingretrytime
	maxretriesperrequest nodelay readonly replymapping showfriendlyerrorstack stringnumbers

	libraryname libraryversion

	abortconnect allowadmin channelprefix configchannel configcheckseconds connectretry highintegrity highprioritythreads
	maintposteventrelaxed maintrelaxedtimeout maintrelaxedwindowmax preserveasyncorder proxy resolvedns setlib
	tcpkeepalive tiebreaker topologyrefreshseconds version writebuffer`

// switches are the parameters whose bare name turns them on, as rueidis reads
// skip_verify. With an = and no value, as from an unset variable, they are refused.
var switches = []string{"skip_verify", "ssl", "strict", "tls", "tls_verify_node_host", "trust_replicas"}

// parameter applies one parameter, whose name may be in any letter case.
func (p *urlParser) parameter(name, value string) {
	key := strings.ToLower(name)
	switch key {
	case "db", "database", "defaultdatabase":
		p.set(name, &p.db, value)
	case "username", "user":
		p.set(name, &p.User, value)
	case "password":
		p.set(name, &p.Password, value)
	case "sentinel_username", "sentinelusername", "sentineluser":
		p.set(name, &p.SentinelUser, value)
	case "sentinel_password", "sentinelpassword":
		p.set(name, &p.SentinelPassword, value)
	case "master_name", "master_set", "sentinelmasterid", "servicename":
		p.set(name, &p.Master, value)
		p.loginIsSentinels = p.loginIsSentinels || key == "master_name" // as in go-redis
	case "client_name", "clientname", "connectionname", "name":
		p.set(name, &p.ClientName, value)
	case "keyprefix":
		p.set(name, &p.KeyPrefix, value)

	case "quarantine":
		pause := p.quarantine(name, value)
		p.require(p.Quarantine == 0 || p.Quarantine == pause, name+" is given twice, with different values")
		p.Quarantine = pause
	case "trust_replicas":
		p.set(name, &p.trustReplicas, p.boolean(name, value))
	case "strict":
		p.set(name, &p.strict, p.boolean(name, value))

	case "dial_timeout", "socket_connect_timeout":
		p.timeout(name, &p.DialTimeout, value, "s")
	case "connecttimeout":
		p.timeout(name, &p.DialTimeout, value, "ms")
	case "read_timeout", "write_timeout", "socket_timeout":
		p.timeout(name, &p.Timeout, value, "s")
	case "commandtimeout", "sockettimeout", "synctimeout", "asynctimeout", "responsetimeout":
		p.timeout(name, &p.Timeout, value, "ms")
	case "timeout":
		// A small bare number is redis-py's wait for its pool, in seconds, and
		// not Lettuce's milliseconds.
		if n, err := strconv.ParseFloat(value, 64); err != nil || n >= 1000 {
			p.timeout(name, &p.Timeout, value, "ms")
		}

	default:
		// $COMMAND= tells StackExchange.Redis that the server lacks a command.
		if !p.tlsParameter(name, value) && !slices.Contains(strings.Fields(skipped), key) && (!strings.HasPrefix(key, "$") || value != "") {
			p.refuse(name, value)
		}
	}
	p.afterPassword = strings.HasSuffix(key, "password")
}

// tlsParameter applies a parameter about TLS, and reports whether it is one.
func (p *urlParser) tlsParameter(name, value string) bool {
	o, word := &p.TLSOptions, strings.TrimPrefix(strings.ToLower(value), "cert_")
	switch strings.ToLower(name) {
	case "ssl", "tls":
		p.set("TLS", &p.tls, p.boolean(name, value))
	case "skip_verify":
		p.set(name, &p.skipVerify, p.boolean(name, value))
	case "ssl_check_hostname":
		p.set(name, &p.checkName, p.boolean(name, value))
	case "ssl_cert_reqs": // to a client, optional means required
		p.require(word == "none" || word == "optional" || word == "required", name+" takes none, optional or required")
		p.set(name, &p.skipVerify, strconv.FormatBool(word == "none"))
		p.TLS = p.TLS || word != "none"
	case "verifypeer":
		p.require(word == "none" || word == "ca" || word == "full", name+" takes NONE, CA or FULL")
		p.set(name, &p.skipVerify, strconv.FormatBool(word == "none"))
		p.set(name, &p.checkName, strconv.FormatBool(word == "full"))
	case "sslhost":
		p.set(name, &o.ServerName, value)
	case "tls_verify_node_host":
		o.OwnNames = p.boolean(name, value) == "true"
	case "ssl_ca_certs":
		p.file(name, &o.CA, value)
	case "ssl_certfile":
		p.file(name, &o.Cert, value)
	case "ssl_keyfile":
		p.file(name, &o.Key, value)
	case "ssl_min_version": // by its number in the protocol
		p.require(slices.Contains([]string{"769", "770", "771", "772"}, word), name+" takes 769 to 772")
		o.TLS13 = o.TLS13 || word == "772"
	case "sslprotocols":
		p.require(word == "none" || strings.Contains(word, "tls12") || strings.Contains(word, "tls13"), name+" must allow Tls12 or Tls13")
		o.TLS13 = o.TLS13 || word != "none" && !strings.Contains(word, "tls12")
	case "checkcertificaterevocation", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled":
		p.require(p.boolean(name, value) == "false", name+" cannot be honoured: revocation is not checked")
	case "ssl_ca_data", "ssl_ca_path", "ssl_ciphers", "ssl_password", "ssl_include_verify_flags", "ssl_exclude_verify_flags":
		p.require(value == "", name+" is not supported")
	default:
		return false
	}
	return true
}

// refuse names the parameter, unless it could be part of a password.
func (p *urlParser) refuse(name, value string) {
	isSwitch := strings.EqualFold(value, "true") || strings.EqualFold(value, "false")
	p.require(!p.afterPassword || isSwitch, "the parameter after the password is unknown; in a URL's password, write & as %26")
	p.require(!strings.Contains(p.rest, "@"), "a parameter before an @ is unknown; in a password, write a comma as %2C")
	p.require(false, "unknown parameter "+strconv.Quote(name))
}

// boolean returns "true" or "false".
func (p *urlParser) boolean(name, value string) string {
	value = strings.ToLower(value)
	yes := slices.Contains([]string{"true", "t", "1", "yes", "y", "on"}, value)
	p.require(yes || slices.Contains([]string{"false", "f", "0", "no", "n", "off"}, value), name+" takes true or false")
	return strconv.FormatBool(yes)
}

// timeout keeps the longest of several. A bare number is in the given unit. One
// of 0 or less means no limit to other clients, and here leaves the default.
func (p *urlParser) timeout(name string, setting *time.Duration, value, unit string) {
	if _, err := strconv.ParseFloat(value, 64); err == nil {
		value += unit
	}
	d, err := time.ParseDuration(value)
	p.require(err == nil || value == "", name+" takes a number or a duration, such as 3s")
	*setting = max(*setting, d)
}

// quarantine returns a negative duration for off. It refuses 0, which a reader
// would take for off, but which in a Config means the default.
func (p *urlParser) quarantine(name, value string) time.Duration {
	if strings.EqualFold(value, "off") {
		return -1
	}
	d, err := time.ParseDuration(value)
	p.require(err == nil && d > 0, name+" takes a duration, such as 10s, or off")
	return d
}

func (p *urlParser) file(name string, f *File, path string) {
	if p.set(name, &f.Path, path); path != "" {
		f.Setting = name
	}
}
