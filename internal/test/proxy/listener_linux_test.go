package proxy

import (
	"net"
	"testing"
)

// A child that another test forks has a copy of the listener until it runs its program.
func TestRefuseAndHealWhileTheListenerHasACopy(t *testing.T) {
	p := Start(t, "")
	inherited, err := p.listener.File()
	if err != nil {
		t.Fatal(err)
	}
	defer inherited.Close()

	p.Refuse()
	if c, err := net.Dial("tcp", p.Addr()); err == nil {
		c.Close()
		t.Error("the copy still listens")
	}
	if err := p.Heal(); err != nil {
		t.Error(err)
	}
}
