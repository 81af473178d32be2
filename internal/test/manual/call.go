package manual

import (
	"context"
	"reflect"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// Call runs a function from a page with made-up arguments, and fails t if it returns
// an error. Its locks are on the server at url, and its callbacks do nothing.
func Call(t *testing.T, url string, function any) {
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	client := harness.Dial(t, url)
	known := map[reflect.Type]any{reflect.TypeFor[context.Context](): ctx}
	for _, value := range []any{client, client.Mutex(t.Name()), lock.Config{}, url, 1, time.Second} {
		known[reflect.TypeOf(value)] = value
	}

	f := reflect.ValueOf(function)
	var args []reflect.Value
	for i := range f.Type().NumIn() {
		switch parameter := f.Type().In(i); {
		case known[parameter] != nil:
			args = append(args, reflect.ValueOf(known[parameter]))
		case parameter.Kind() == reflect.Func:
			args = append(args, doNothing(parameter))
		default:
			t.Fatalf("no %v can be made up; call this function from a test in internal/peers/recipes/testdata", parameter)
		}
	}
	for _, result := range f.Call(args) {
		if err, failed := result.Interface().(error); failed {
			t.Error(err)
		}
	}
}

func doNothing(function reflect.Type) reflect.Value {
	return reflect.MakeFunc(function, func([]reflect.Value) (results []reflect.Value) {
		for i := range function.NumOut() {
			results = append(results, reflect.Zero(function.Out(i)))
		}
		return results
	})
}
