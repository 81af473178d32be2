// Package page stands for any page whose Go blocks have no tests of their own.
package page
