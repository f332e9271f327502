#!/bin/sh
# Installs weft's two programs on Linux or macOS. It needs no root.
set -eu

# `make release RELEASE_URL=...` fills this in.
source=''
programs='coordinator worker'

usage() {
	cat <<END
usage: sh install.sh [--to DIR] [SOURCE]

SOURCE is the https address, or the folder, that holds the archives and checksums.txt.
DIR is where the programs go: ~/.local/bin, or /usr/local/bin for root.
END
}

fail() {
	echo "install.sh: $*" >&2
	exit 1
}

has() { command -v "$1" >/dev/null; }

platform() {
	case $(uname -s) in
	Linux) system=linux ;;
	Darwin) system=darwin ;;
	*) fail "this script is for Linux and macOS, not $(uname -s): on Windows, run install.ps1" ;;
	esac
	case $(uname -m) in
	x86_64 | amd64) processor=amd64 ;;
	aarch64 | arm64) processor=arm64 ;;
	*) fail "there are archives for amd64 and arm64, not for $(uname -m): build weft with go install" ;;
	esac
	# A shell that runs under Rosetta reports an Intel processor.
	if [ "$system" = darwin ] && [ "$(sysctl -n sysctl.proc_translated 2>/dev/null)" = 1 ]; then
		processor=arm64
	fi
	echo "${system}_$processor"
}

# Whoever can change an archive on its way can change its sum too, so plain HTTP must stay on this machine.
check_source() {
	case $source in
	'') fail "say where the release is: sh install.sh https://HOST/FOLDER, or sh install.sh FOLDER" ;;
	https://*) ;;
	*://*)
		echo "$source" | grep -Eq '^http://(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?(/|$)' ||
			fail "$source is not an https address: use one, or copy the files here and name their folder"
		;;
	*) [ -d "$source" ] || fail "$source is neither a folder nor an https address" ;;
	esac
}

fetch() {
	if [ -d "$source" ]; then
		cp -- "$source/$1" "$scratch/$1"
	elif has curl; then
		curl --fail --silent --show-error --location --proto-redir =https --output "$scratch/$1" "$source/$1"
	else
		fail "downloading needs curl: install it, or download the release into a folder and name that"
	fi || fail "cannot get $source/$1: check that a release is there"
}

verify() {
	want=$(awk -v name="$1" '$2 == name { print $1 }' "$scratch/checksums.txt")
	[ -n "$want" ] || fail "$source/checksums.txt has no sum for $1, so nothing was installed"
	if has sha256sum; then
		got=$(sha256sum <"$scratch/$1")
	elif has shasum; then
		got=$(shasum -a 256 <"$scratch/$1")
	else
		fail "checking the archive needs sha256sum or shasum: install one"
	fi
	[ "${got%% *}" = "$want" ] ||
		fail "$1 has the SHA-256 sum ${got%% *} and should have $want, so nothing was installed: try again, or tell its publisher"
}

# Both programs are tried beside their places and then renamed, so that a failure
# leaves the old ones and a running one is not disturbed.
install_from() {
	if ! mkdir -p -- "$target" || ! stage=$(mktemp -d "$target/.weft.XXXXXX"); then
		fail "cannot write to $target: name another folder with --to"
	fi
	for program in $programs; do
		# The names are common ones. Go records a program's package in it.
		[ ! -e "$target/$program" ] || LC_ALL=C grep -q "/weft/cmd/$program" "$target/$program" ||
			fail "$target/$program is not weft's: move it, or name another folder with --to"
		cp "$1/$program" "$stage/"
		chmod 755 "$stage/$program"
		version=$("$stage/$program" --version) ||
			fail "$program does not run here, so nothing was installed. On Linux it needs glibc 2.34 or later; without that, build weft with go install"
	done
	for program in $programs; do
		mv -f "$stage/$program" "$target/$program"
	done
	echo "Installed coordinator and worker ${version#* version } in $target"
}

main() {
	target='' stage=''
	while [ $# -gt 0 ]; do
		case $1 in
		--to)
			[ -n "${2:-}" ] || fail "--to needs a folder"
			target=$2
			shift
			;;
		-h | --help) usage && exit ;;
		-*) fail "there is no option $1: see --help" ;;
		*) source=${1%/} ;;
		esac
		shift
	done
	if [ -z "$target" ]; then
		target=/usr/local/bin
		[ "$(id -u)" = 0 ] || target=${HOME:?name a folder with --to}/.local/bin
	fi
	check_source
	name=weft_$(platform)

	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch" ${stage:+"$stage"}' EXIT
	trap 'exit 130' HUP INT TERM
	fetch checksums.txt
	fetch "$name.tar.gz"
	verify "$name.tar.gz"
	tar -xzf "$scratch/$name.tar.gz" -C "$scratch"
	install_from "$scratch/$name"

	case :$PATH: in
	*:"$target":*) ;;
	*) echo "That folder is not on your PATH. Add this to your shell's profile: export PATH=\"$target:\$PATH\"" ;;
	esac
	echo 'Next: coordinator run "Why is the sky blue?"'
}

# Nothing runs before this line, so a download that was cut short does nothing.
main "$@"
