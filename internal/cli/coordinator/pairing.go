package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/net/member"
	"github.com/weft/weft/internal/net/pair"
	"github.com/weft/weft/internal/net/saved"
	"github.com/weft/weft/rpc"
)

// maxInviteTimeout keeps a code that was left in a chat or a log from staying useful.
const maxInviteTimeout = time.Hour

func pairingCommands() []*cobra.Command {
	return []*cobra.Command{
		cli.Command(&cobra.Command{
			Use: "invite", Short: "Print a line that adds another machine to the cluster, and wait for it",
			Long: "Print a line that adds another machine to the cluster, and wait for it. With no cluster yet, this makes one.\nThe line holds a code that works once.",
		}, invite),
		cli.Command(&cobra.Command{
			Use: "pair CODE", Args: cobra.ExactArgs(1), Short: "Save the cluster that a code is for, and start no worker",
		}, redeem),
		cli.Command(&cobra.Command{Use: "forget", Short: "Remove the saved cluster from this machine"}, forget),
	}
}

func invite(ctx context.Context, s *cli.Invite, _ []string) error {
	t, err := openSite(ctx, s.Membership, true)
	if err != nil {
		return err
	}
	show := showOn(os.Stdout, s.Inviting)
	if s.JSON {
		show = func(i *pair.Invitation) error {
			return cli.PrintJSON(struct {
				Code    string    `json:"code"`
				Expires time.Time `json:"expires"`
			}{i.Code.Text(), i.Expires})
		}
	}
	return t.invite(ctx, s.Inviting, show)
}

// addMachine is --invite. Standard output is the command's own.
func (t *site) addMachine(ctx context.Context, s cli.Inviting) error {
	return t.invite(ctx, s, showOn(os.Stderr, s))
}

func showOn(w io.Writer, s cli.Inviting) func(*pair.Invitation) error {
	return func(i *pair.Invitation) error {
		_, err := fmt.Fprintf(w, "Run this on the other machine. It works once, within %s:\n\n    worker --pair %s\n\n", s.InviteTimeout, i.Code.Text())
		return err
	}
}

// invite shows a code, and waits for a machine to use it.
func (t *site) invite(ctx context.Context, s cli.Inviting, show func(*pair.Invitation) error) error {
	if s.InviteTimeout <= 0 || s.InviteTimeout > maxInviteTimeout {
		return fmt.Errorf("--invite-timeout is %s, and must be over 0 and at most %s", s.InviteTimeout, maxInviteTimeout)
	}
	hosts, err := t.hosts(ctx)
	if err != nil {
		return err
	}
	commit, err := t.saver()
	if err != nil {
		return err
	}
	invitation, err := pair.Invite(ctx, pair.Offer{
		Key: t.Key, Worker: t.listen, Hosts: hosts, Others: t.withoutOwn(slices.Concat(t.workers, t.Addresses)), Lasts: s.InviteTimeout, Commit: commit,
	})
	if err != nil {
		return err
	}
	admitting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := show(invitation); err != nil {
		stop(err)
	}
	worker, err := invitation.Admit(admitting)
	if err != nil {
		return err
	}
	if worker == "" {
		fmt.Fprintln(os.Stderr, "Paired. The other machine runs no worker yet.")
		return nil
	}
	fmt.Fprintf(os.Stderr, "Paired with the worker at %s.\n", cli.Printable(worker))
	t.workers, t.failure = append(t.workers, worker), nil
	t.membership.Remember(t.Key, []string{worker})
	return nil
}

// saver returns a function that saves the cluster, unless it is known already.
func (t *site) saver() (func() error, error) {
	if t.membership.KeyFile != "" {
		return func() error { return nil }, nil
	}
	path, err := t.membership.Path()
	return func() error {
		switch now, err := t.membership.KnownIfAny(); {
		case err != nil || now.Key == t.Key:
			return err
		case !now.Key.IsZero():
			return errors.New("this machine has joined another cluster meanwhile: run the command again")
		}
		return saved.Write(path, t.Cluster)
	}, err
}

// hosts lists the addresses at which another machine may reach this one.
func (t *site) hosts(ctx context.Context) ([]netip.Addr, error) {
	hosts := []netip.Addr{t.listen.Addr()}
	if t.listen.Addr().IsUnspecified() {
		hosts = member.OwnHosts()
	}
	if t.own.Advertise != "" {
		advertised, err := rpc.Resolve(ctx, t.own.Advertise, t.Key)
		if err != nil {
			return nil, fmt.Errorf("the worker's advertise address: %w", err)
		}
		hosts = []netip.Addr{advertised[0].Addr()}
	}
	if len(hosts) == 0 {
		return nil, errors.New("this machine is on no network: connect it to the one that the other machine is on")
	}
	return hosts, nil
}

// savedAt is what `pair --json` and `forget --json` print.
type savedAt struct {
	File    string `json:"file"`
	Changed bool   `json:"changed"`
}

func (a savedAt) print(out cli.Output, text string) error {
	if out.JSON {
		return cli.PrintJSON(a)
	}
	_, err := fmt.Printf(text+"\n", a.File)
	return err
}

func redeem(ctx context.Context, s *cli.Pair, args []string) error {
	admission, err := s.Redeem(ctx, args[0])
	if err != nil {
		return err
	}
	if admission != nil {
		admission.Confirm("")
	}
	path, _ := s.Path() // Redeem has checked it
	return savedAt{path, admission != nil}.print(s.Output, "Paired. The cluster is saved in %s. To offer this machine to it, run `worker`.")
}

func forget(_ context.Context, s *cli.Forget, _ []string) error {
	path, err := s.Path()
	if err != nil {
		return err
	}
	// The default file goes even if it is damaged, but a wrong name must not cost another file.
	if s.ClusterFile != "" {
		_, err = saved.Read(path)
	}
	if err == nil {
		err = os.Remove(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return savedAt{path, false}.print(s.Output, "No cluster is saved in %s.")
	case err != nil:
		return err
	}
	return savedAt{path, true}.print(s.Output, "Removed %s. A worker that is running here stays in the cluster until it is stopped.")
}
