package address

import "strings"

// What env files, editors and chat programs leave around a setting.
const (
	space  = " \t\r\n\u00a0\ufeff"
	quotes = "\"'`\u2018\u2019\u201c\u201d"
)

// startsWithQuote looks only at the start, since a quote at the end alone is
// likelier to be part of a password.
func startsWithQuote(text string) bool { return strings.IndexAny(text, quotes) == 0 }

// unwrap drops the space and quotes around a URL, of which they are never a part.
func unwrap(url string) string {
	if url = strings.Trim(url, space); startsWithQuote(url) {
		return strings.Trim(url, space+quotes)
	}
	return url
}

// Stray describes the space or quotes around text, as the end of a sentence about
// it, or returns "" if there are none. It is for names and passwords, which may
// hold any bytes, so that they cannot be cleaned as a URL is.
func Stray(text string) string {
	switch {
	case startsWithQuote(text):
		return "starts with a quote"
	case strings.Trim(text, space) != text:
		return "starts or ends with a space or a line end"
	}
	return ""
}

// LoginHint returns what to add to the error for a refused login, if the way in
// which it was written is the likely cause.
func (t *Target) LoginHint(user, password string) string {
	switch {
	case Stray(password) != "":
		return " (the password " + Stray(password) + ")"
	case Stray(user) != "":
		return " (the user " + Stray(user) + ")"
	case t.PlusInQuery && strings.Contains(user+password, " "):
		return " (after the URL's ?, a + stands for a space; write a plus as %2B)"
	}
	return ""
}
