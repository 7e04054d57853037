package toolbay

import (
	"context"
	"errors"

	"toolbay.invalid/toolbay/internal/wire"
)

var errNoCall = errors.New("toolbay: the context does not belong to a call")

// Enable shows tools to the calling session. Like [Disable], [Allow] and [Block], it fails if the call is over, or
// the names do not fit in a frame.
func Enable(ctx context.Context, tools ...string) error {
	return changeVisibility(ctx, wire.VisibilityChange_VISIBILITY_CHANGE_ENABLE, tools)
}

// Disable hides tools from the calling session.
func Disable(ctx context.Context, tools ...string) error {
	return changeVisibility(ctx, wire.VisibilityChange_VISIBILITY_CHANGE_DISABLE, tools)
}

// Allow forgets the calling session's earlier changes, and shows it these tools only.
func Allow(ctx context.Context, tools ...string) error {
	return changeVisibility(ctx, wire.VisibilityChange_VISIBILITY_CHANGE_ALLOW, tools)
}

// Block forgets the calling session's earlier changes, and hides these tools. With none, it is a reset.
func Block(ctx context.Context, tools ...string) error {
	return changeVisibility(ctx, wire.VisibilityChange_VISIBILITY_CHANGE_BLOCK, tools)
}

func changeVisibility(ctx context.Context, change wire.VisibilityChange, tools []string) error {
	c := callOf(ctx)
	if c == nil {
		return errNoCall
	}
	visibility := &wire.Visibility{Change: change, Tools: validTexts(tools)}
	return c.send(&wire.ToolFrame{Body: &wire.ToolFrame_Visibility{Visibility: visibility}})
}
