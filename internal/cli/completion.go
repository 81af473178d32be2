package cli

import (
	"fmt"
	"slices"
	"strings"
)

// The scripts are made from the subcommands' own flags. They complete no lock
// names, since pressing Tab should not scan a production server.

type completionCommand struct{}

const shells = "bash zsh fish"

func (*completionCommand) help() manual {
	return manual{
		usage: "holdfast completion bash|zsh|fish",
		about: "Prints a script that completes subcommands, flags, and the command of a run.",
		examples: `  eval "$(holdfast completion bash)"    # in ~/.bashrc
  eval "$(holdfast completion zsh)"     # in ~/.zshrc, after compinit
  holdfast completion fish | source     # in ~/.config/fish/config.fish`,
	}
}

func (*completionCommand) flags() []flag { return nil }

func (*completionCommand) execute(args arguments) (int, error) {
	script := map[string]func([]entry) string{"bash": bashScript, "zsh": zshScript, "fish": fishScript}[args.name]
	if script == nil || len(args.rest) > 0 {
		return exitFailure, usageError("give one of bash, zsh and fish")
	}
	return outcome(output(script(subcommands())))
}

func (f flag) spellings() []string {
	if f.short == "" {
		return []string{"--" + f.long}
	}
	return []string{"-" + f.short, "--" + f.long}
}

func (f flag) takesFile() bool { return f.value == "FILE" }

// spelled lists the entry's flags that pass keep, with spaces between them.
func (e entry) spelled(keep func(flag) bool) string {
	var words []string
	for _, f := range e.allFlags(new(bool)) {
		if keep(f) {
			words = append(words, f.spellings()...)
		}
	}
	return strings.Join(words, " ")
}

func (e entry) valuedFlags() string { return e.spelled(func(f flag) bool { return f.value != "" }) }

// shellQuote makes one word of s in all three shells, if s has no backslash
// before a quote, another backslash or its end, which fish would read otherwise.
func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

func bashScript(entries []entry) string {
	var names []string
	var cases strings.Builder
	for _, e := range entries {
		names = append(names, e.name)
		fmt.Fprintf(&cases, "\t%s) flags=%s valued=%s files=%s ;;\n", e.name,
			shellQuote(e.spelled(func(flag) bool { return true })), shellQuote(e.valuedFlags()), shellQuote(e.spelled(flag.takesFile)))
	}
	return fmt.Sprintf(bashTemplate, strings.Join(names, " "), cases.String(), shells)
}

const bashTemplate = `# bash completion for holdfast
_holdfast() {
	local flags= valued= files= pending= word line words kind operands=0 dashes=
	# COMP_WORDS would split a name such as cron:nightly, and --flag=value.
	line=${COMP_LINE:0:COMP_POINT}
	read -a words <<<"${line}."
	local current=${words[${#words[@]}-1]%%.}
	unset "words[${#words[@]}-1]"

	case ${words[1]-} in
%[2]s	esac
	for word in "${words[@]:2}"; do
		if [[ $pending ]]; then
			pending=
		elif [[ $word == -- ]] && ((operands < 2)); then
			dashes=1
		elif [[ $word == -?* && ! $dashes ]] && ((operands < 2)); then
			[[ $word =~ ^-[[:alpha:]]+$ ]] && word=-${word: -1}
			[[ " $valued " == *" $word "* ]] && pending=$word
		else
			((++operands))
		fi
	done
	[[ $current == --*=* && ! $dashes ]] && ((operands < 2)) && pending=${current%%%%=*}

	if ((${#words[@]} == 1)) || [[ ${words[1]} == help ]]; then
		kind=(-W '%[1]s help --help --version')
	elif [[ $pending && " $files " == *" $pending "* ]]; then
		kind=(-f)
	elif [[ $pending ]]; then
		return
	elif [[ $current == -* && ! $dashes ]] && ((operands < 2)); then
		kind=(-W "$flags")
	elif [[ ${words[1]} == completion ]] && ((operands == 0)); then
		kind=(-W '%[3]s')
	elif [[ ${words[1]} != run ]] || ((operands == 0)); then
		return
	elif ((operands == 1)); then
		kind=(-c)
	else
		kind=(-f)
	fi
	[[ $kind == -W ]] || compopt -o filenames 2>/dev/null
	COMPREPLY=()
	while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen "${kind[@]}" -- "$2")
}
complete -F _holdfast holdfast
`

func zshScript(entries []entry) string {
	escape := strings.NewReplacer("[", `\[`, "]", `\]`, ":", `\:`).Replace
	operands := map[string][]string{
		"run":        {"1:name:()", "(-)2:command:_command_names -e", "*:argument:_files"},
		"completion": {"1:shell:(" + shells + ")"},
	}
	var summaries, cases strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&summaries, "\t\t%s\n", shellQuote(e.name+":"+e.summary))
		specs := slices.Clone(operands[e.name])
		if specs == nil && e.operands != "" {
			specs = []string{"1:" + strings.ToLower(strings.Trim(e.operands, "[]")) + ":()"}
		}
		for _, f := range e.allFlags(new(bool)) {
			for _, spelling := range f.spellings() {
				joiner, value := "", ""
				if f.value != "" {
					joiner, value = "+", ":"+f.value+": "
				}
				if f.value != "" && spelling == "--"+f.long {
					joiner = "="
				}
				if f.takesFile() {
					value = ":FILE:_files"
				}
				specs = append(specs, spelling+joiner+"["+escape(f.help)+"]"+value)
			}
		}
		fmt.Fprintf(&cases, "\t%s) _arguments -s -S", e.name)
		for _, spec := range specs {
			fmt.Fprintf(&cases, " \\\n\t\t%s", shellQuote(spec))
		}
		cases.WriteString(" ;;\n")
	}
	return fmt.Sprintf(zshTemplate, summaries.String(), cases.String())
}

const zshTemplate = `#compdef holdfast
_holdfast() {
	local -a subcommands=(
%s	)
	if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
		_describe subcommand subcommands
		return
	fi
	shift words
	((CURRENT--))
	local dashes=$words[(i)--]
	if [[ $words[1] == run ]] && ((dashes < CURRENT)); then
		shift $dashes words
		((CURRENT -= dashes))
		_normal
		return
	fi
	case $words[1] in
%s	esac
}
# The script is either loaded from $fpath as this function's body, or evaluated.
if [[ $funcstack[1] == _holdfast ]]; then _holdfast "$@"; else compdef _holdfast holdfast; fi
`

func fishScript(entries []entry) string {
	var cases, rules strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&cases, "\t\tcase %s\n\t\t\tset valued %s\n", e.name, e.valuedFlags())
		fmt.Fprintf(&rules, "complete -c holdfast -n __holdfast_wants_subcommand -a %s -d %s\n", e.name, shellQuote(e.summary))
		for _, f := range e.allFlags(new(bool)) {
			fmt.Fprintf(&rules, "complete -c holdfast -n '__holdfast_wants_flag %s' -l %s -d %s", e.name, f.long, shellQuote(f.help))
			if f.short != "" {
				rules.WriteString(" -s " + f.short)
			}
			if f.takesFile() {
				rules.WriteString(" -r -F")
			} else if f.value != "" {
				rules.WriteString(" -x")
			}
			rules.WriteString("\n")
		}
	}
	return fmt.Sprintf(fishTemplate, cases.String(), shells, rules.String())
}

const fishTemplate = `# fish completion for holdfast
# Prints the words before the cursor, without holdfast's own flags.
function __holdfast_operands
	set -l words (commandline -opc)
	set -e words[1]
	set -l valued
	switch "$words[1]"
%s	end
	set -l operands
	while set -q words[1]; and not set -q operands[3]
		if test "$words[1]" = --
			set -e words[1]
			break
		else if not string match -qr -- '^-.' $words[1]
			set -a operands $words[1]
		else if contains -- (string replace -r -- '^-[[:alpha:]]*([[:alpha:]])$' '-$1' $words[1]) $valued
			set -e words[1]
		end
		set -e words[1]
	end
	string escape -- $operands $words
end
function __holdfast_wants_subcommand
	test (count (commandline -opc)) = 1; or __holdfast_follows help
end
function __holdfast_follows
	set -l operands (__holdfast_operands)
	test "$operands" = $argv[1]
end
function __holdfast_wants_flag
	set -l operands (__holdfast_operands)
	test "$operands[1]" = $argv[1]; and not set -q operands[3]; and not contains -- -- (commandline -opc)
end
function __holdfast_command
	set -l operands (__holdfast_operands)
	test "$operands[1]" = run; and set -q operands[2]; or return
	string match -q -- '-*' (commandline -ct); and __holdfast_wants_flag run; and return
	set -e operands[1..2]
	set -a operands (commandline -ct)
	complete --do-complete="$operands"
end
complete -c holdfast -e
complete -c holdfast -f -a '(__holdfast_command)'
complete -c holdfast -n '__holdfast_follows completion' -a '%s'
%s`
