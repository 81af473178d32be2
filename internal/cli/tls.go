//go:build !holdfast_notls

package cli

const tlsNote = ""
