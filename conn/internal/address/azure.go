package address

import (
	"net"
	"slices"
	"strings"
)

// StackExchange.Redis turns TLS on for Azure's hosts by their names, so strings
// that were written for it often do not ask for TLS.
var (
	azureCacheDomains = []string{
		".redis.cache.windows.net", ".redis.cache.chinacloudapi.cn", ".redis.cache.usgovcloudapi.net",
		".redis.cache.sovcloud-api.de", ".redis.cache.sovcloud-api.fr",
	}
	azureManagedDomains = []string{
		".redis.azure.net", ".redis.chinacloudapi.cn", ".redis.usgovcloudapi.net",
		".redis.sovcloud-api.de", ".redis.sovcloud-api.fr", ".redisenterprise.cache.azure.net",
	}
)

// isAzureTLSPort reports whether addr is the port on which Azure Cache for Redis
// speaks nothing but TLS.
func isAzureTLSPort(addr string) bool {
	host, port, _ := net.SplitHostPort(addr)
	return port == "6380" && inDomains(host, azureCacheDomains)
}

// isAzureManaged reports whether addr, whose port may be missing, is a host of
// Azure Managed Redis. That uses TLS unless its owner has turned it off.
func isAzureManaged(addr string) bool {
	host, _, _ := strings.Cut(strings.TrimSpace(addr), ":")
	return inDomains(host, azureManagedDomains)
}

func inDomains(host string, domains []string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix(host, domain) })
}
