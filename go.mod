module github.com/holdfast/holdfast

go 1.25

require (
	github.com/alicebob/miniredis/v2 v2.40.0
	github.com/google/go-cmp v0.7.0
	github.com/yuin/gopher-lua v1.1.1
)
