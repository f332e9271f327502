package reply

// tagFrame is the frame of reasoning between two tags.
func tagFrame(opening, closing string) Frame {
	return Frame{Sign: closing, Reasoning: Span{Mark(opening), Mark(closing)}, Enter: opening + "\n", Leave: "\n" + closing + "\n\n"}
}

// Think is the frame of most models, and of any that shows no other.
var Think = tagFrame("<think>", "</think>")

// frames are those that take more than a pair of tags.
var frames = []Frame{
	{ // gpt-oss's harmony
		Sign:      "<|channel|>final",
		Reasoning: Span{"<|channel|>analysis<|message|>", "<|end|>"},
		Answer:    Span{"<|channel|>«final¦commentary»«¦ json¦ <|constrain|>json¦<|constrain|>json¦ <|constrain|>JSON»<|message|>", "<|end|>"},
		Skip:      "«<|start|>assistant¦<|channel|>commentary to=assistant»",
		Enter:     "<|channel|>analysis<|message|>", Leave: "<|end|><|start|>assistant",
	},
	{ // Solar Open
		Sign:      "<|begin|>assistant<|content|>",
		Reasoning: Span{"<|think|>", "<|end|>"}, Answer: Span{"<|content|>", "<|end|>"}, Skip: "<|begin|>assistant",
		Enter: "<|think|>", Leave: "<|end|><|begin|>assistant",
	},
	{ // Muse
		Sign:      "to=self<|message|>",
		Reasoning: Span{"to=self<|message|>", "<|eom|>"}, Answer: Span{"«to=user¦»<|message|>", "<|eom|>"}, Skip: "<|start|>assistant",
		Enter: " to=self<|message|>", Leave: "<|eom|><|start|>assistant",
	},
	{ // Kimi K3
		Sign:      "<|open|>response<|sep|>",
		Reasoning: Span{"<|open|>think<|sep|>", "<|close|>think<|sep|>"},
		Answer:    Span{"<|open|>response<|sep|>", "<|close|>response<|sep|>"}, Skip: "<|close|>message<|sep|>",
		Enter: "<|open|>think<|sep|>", Leave: "<|close|>think<|sep|>",
	},
	{ // Gemma 4, which may write an empty thought or a stray closing mark after its answer
		Sign:      "<|channel>thought",
		Reasoning: Span{"<|channel>thought", "<channel|>"}, Answer: Span{Close: "<channel|>"}, Reopens: true,
		Enter: "<|channel>thought\n", Leave: "<channel|>",
	},
	{ // Cohere
		Sign:      "<|START_THINKING|>",
		Reasoning: Span{"<|START_THINKING|>", "<|END_THINKING|>"}, Answer: Span{"<|START_«RESPONSE¦TEXT»|>", "<|END_«RESPONSE¦TEXT»|>"},
		Enter: "<|START_THINKING|>", Leave: "<|END_THINKING|>",
	},
	{ // Apriel
		Sign:      "[BEGIN FINAL RESPONSE]",
		Reasoning: Span{"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"}, Answer: Span{Close: "[END FINAL RESPONSE]"},
		Enter: "Here are my reasoning steps:\n", Leave: "\n[BEGIN FINAL RESPONSE]\n",
	},
	{ // Granite 3.3
		Sign:      "<response></response>",
		Reasoning: Think.Reasoning, Answer: Span{"<response>", "</response>"}, Enter: "<think>", Leave: "</think>",
	},
	{ // Functionary 3.2
		Sign:      ">>>all\n",
		Reasoning: Think.Reasoning, Answer: Span{Open: "«all¦>>>all»\n"}, Enter: Think.Enter, Leave: Think.Leave,
	},
	{ // GigaChat
		Sign:      "<|message_sep|>",
		Reasoning: Think.Reasoning, Answer: Span{Close: "<|message_sep|>\n\n"}, Enter: Think.Enter, Leave: Think.Leave,
	},
}

// tagFrames are for a template that does not show reasoning in a history.
var tagFrames = []Frame{
	Think,
	{Sign: "[/THINK]", Reasoning: Span{"[THINK]", "[/THINK]"}, Enter: "[THINK]", Leave: "[/THINK]"},
	{Sign: "<|inner_suffix|>", Reasoning: Span{"<|inner_prefix|>", "<|inner_suffix|>"}, Enter: "<|inner_prefix|>", Leave: "<|inner_suffix|>"},
}

const (
	jsonHead  Mark = `«{"name": "$name", "arguments": ¦{"name":"$name","arguments":»`
	jsonTail  Mark = `«¦, "id": "$id"»}`
	llamaHead Mark = `«{«¦"type": "function", »"name": "$name", "«parameters¦arguments»": ¦{«¦"type":"function",»"name":"$name","«parameters¦arguments»":»`

	harmonyChannel Mark = "<|channel|>«commentary¦analysis»"
	minimaxTag     Mark = "]<]minimax[>[<"
)

// Hermes is the calls of Qwen2.5 and many others, and those that weft asks of a model whose template knows no tools.
var Hermes = Calls{
	Anywhere: "<tool_call>", Open: "<tool_call>~\n", Head: jsonHead, Tail: "}~\n</tool_call>", Between: "~\n<tool_call>~\n",
}

// jsonList is calls as the items of a JSON list.
func jsonList(opening, closing Mark) Calls {
	return Calls{Anywhere: opening, Open: opening + "~[~", Head: jsonHead, Tail: jsonTail, Between: ",~ ", Close: "~]" + closing}
}

// inTags has each argument between the same marks, whatever its type.
func inTags(opening, closing Mark) *Members {
	return &Members{Strings: []Span{{opening, closing}}, Value: Span{opening, closing}, Between: "~\n"}
}

// invokes is calls as <invoke name="f"> within a block, where each tag has a prefix.
func invokes(block, prefix Mark, arguments *Members) Calls {
	return Calls{
		Anywhere: "<" + block + ">", Open: "<" + block + ">~\n", Head: "<" + prefix + `invoke name="$name">`, Arguments: arguments,
		Tail: "~\n</" + prefix + "invoke>", Between: "~\n", Close: "~\n</" + block + ">",
	}
}

var dsml = &Members{
	Strings: []Span{{`<｜DSML｜parameter name="$key" string="true">`, "</｜DSML｜parameter>"}},
	Value:   Span{`<｜DSML｜parameter name="$key" string="false">`, "</｜DSML｜parameter>"}, Between: "~\n",
}

func (c Calls) with(change func(*Calls)) Calls {
	change(&c)
	return c
}

// families are the ways to write calls that weft knows. They allow what models write
// besides what their templates do. LearnCalls derives other ways from a template.
var families = []Calls{
	Hermes,
	{ // Llama 3
		First: llamaHead, Anywhere: "<|python_tag|>", Open: "«¦<|python_tag|>»", Head: llamaHead, Tail: "}", Between: "~;~ ", Loose: true, Single: true,
	},
	jsonList("[TOOL_CALLS]", "").with(func(c *Calls) { c.IDs = ShortIDs }), // Mistral Nemo
	{ // later Mistrals
		Anywhere: "[TOOL_CALLS]", Head: "[TOOL_CALLS]$name«[CALL_ID]$id¦»[ARGS]", IDs: ShortIDs,
	},
	jsonList("<TOOLCALL>", "~</TOOLCALL>"), // Nemotron Nano 2
	jsonList("<tool_calls>", "~</tool_calls>").with(func(c *Calls) { c.InReasoning = "<tool_calls>[{" }), // Apriel
	jsonList("<|tool_call|>", "").with(func(c *Calls) { c.Sign = "<|tool_call|>" }),                      // Granite 3.3
	jsonList("functools", "").with(func(c *Calls) { c.Anywhere = "functools[{" }),                        // FireFunction
	{ // MiniMax M1
		Anywhere: "<tool_calls>", Open: "<tool_calls>~\n", Head: jsonHead, Tail: "}", Between: "~\n", Close: "~\n</tool_calls>",
	},
	{ // GigaChat 3 and 3.1
		Anywhere: "«<|function_call|>¦function call<|role_sep|>\n»", Open: "«<|function_call|>¦function call<|role_sep|>\n»",
		Head: jsonHead, Tail: "}", Single: true,
	},
	{ // Apertus
		Anywhere: "<|tools_prefix|>", InReasoning: "<|tools_prefix|>", Open: "<|tools_prefix|>[", Head: `{"$name": `, Tail: "}", Between: ",~ ", Close: "]<|tools_suffix|>",
	},
	{ // Command R7B and later
		Anywhere: "<|START_ACTION|>", Open: "<|START_ACTION|>[~\n    ", Head: `{"tool_call_id": "$id", "tool_name": "$name", "parameters": `,
		Tail: "}", Between: ",~\n    ", Close: "~\n]<|END_ACTION|>",
	},
	{ // Command R+, which also names an action that is no tool
		Anywhere: "Action:«\n¦ »```json\n[\n    {\n        \"tool_name\": \"$name\"", Open: "Action:~\n```json\n[~\n    ",
		Head: "{~\n        \"tool_name\": \"$name\",~\n        \"parameters\": ", Tail: "~\n    }", Between: ",~\n    ", Close: "~\n]~```",
	},
	{ // DeepSeek V3 and R1
		Anywhere: "<｜tool▁calls▁begin｜>", Open: "<｜tool▁calls▁begin｜>", Head: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n",
		Tail: "\n```~<｜tool▁call▁end｜>", Between: "~\n", Close: "~<｜tool▁calls▁end｜>", Sign: "<｜tool▁call▁begin｜>",
	},
	{ // DeepSeek V3.1
		Anywhere: "<｜tool▁calls▁begin｜>", Open: "<｜tool▁calls▁begin｜>", Head: "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>",
		Tail: "<｜tool▁call▁end｜>", Between: "~", Close: "~<｜tool▁calls▁end｜>",
	},
	invokes("｜DSML｜function_calls", "｜DSML｜", dsml), // DeepSeek V3.2
	invokes("｜DSML｜tool_calls", "｜DSML｜", dsml),     // DeepSeek V4
	{ // Kimi K2
		Anywhere: "<|tool_calls_section_begin|>", InReasoning: "<|tool_calls_section_begin|>", Open: "<|tool_calls_section_begin|>~",
		Head: "<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>", Tail: "<|tool_call_end|>", Between: "~",
		Close: "~<|tool_calls_section_end|>", IDs: NamedIDs,
	},
	{ // Kimi K3
		Anywhere: "<|open|>tools<|sep|>", Open: "<|open|>tools<|sep|>", Head: `<|open|>call tool="$name" index="$id"<|sep|>`,
		Tail: "<|close|>call<|sep|>", Close: "<|close|>tools<|sep|>", Arguments: &Members{
			Strings: []Span{{`<|open|>argument key="$key" type="string"<|sep|>`, "<|close|>argument<|sep|>"}},
			Value:   Span{`<|open|>argument key="$key" type="«number¦integer¦boolean¦null¦object¦array»"<|sep|>`, "<|close|>argument<|sep|>"},
		},
	},
	{ // gpt-oss, which names the tool before its channel or after it
		First: "«¦" + harmonyChannel + " »to=functions.", Single: true,
		Head: "«to=functions.$name" + harmonyChannel + "¦" + harmonyChannel + " to=functions.$name»«~ <|constrain|>json¦ json¦ code¦»<|message|>",
	},
	{ // Solar Open
		Anywhere: "<|tool_calls|>", Open: "<|tool_calls|>", Head: "<|tool_call:begin|>$id<|tool_call:name|>$name<|tool_call:args|>", Tail: "<|tool_call:end|>",
	},
	{ // Functionary 3.1
		Anywhere: "<function=", Head: "<function=$name>", Tail: "</function>", Between: "~",
	},
	{ // Functionary 3.2, whose prompt writes the first >>>
		First: "$name\n{", Anywhere: ">>>$name\n{", Open: "«>>>¦»", Head: "$name\n", Between: "~>>>",
	},
	{ // Qwen3-Coder, Qwen3.5, Nemotron 3 and Step, which at times leave out <tool_call>, or </think> before it
		Anywhere: "«<tool_call>¦<function=$name>»", InReasoning: "<tool_call>\n<function=", Head: "«<tool_call>~\n¦»<function=$name>",
		Arguments: inTags("<parameter=$key>\n", "\n</parameter>"), Tail: "~\n</function>«~\n</tool_call>¦»", Between: "~\n",
	},
	{ // Seed
		Anywhere: "<seed:tool_call>", Head: "<seed:tool_call>~\n<function=$name>", Tail: "~\n</function>~\n</seed:tool_call>", Between: "~\n",
		Arguments: &Members{
			Strings: []Span{{"<parameter=$key>", "</parameter>"}}, Value: Span{"<parameter=$key>", "</parameter>"}, Between: "~\n", Python: true,
		},
	},
	{ // GLM, Ling, Laguna and Spark
		Anywhere: "<tool_call>", Head: "<tool_call>$name", Tail: "~</tool_call>", Between: "~",
		Arguments: inTags("<arg_key>$key</arg_key>~<arg_value>", "</arg_value>"),
	},
	invokes("minimax:tool_call", "", inTags(`<parameter name="$key">`, "</parameter>")), // MiniMax M2
	{ // MiniMax M3
		Anywhere: minimaxTag + "tool_call>", Open: minimaxTag + "tool_call>~\n", Head: minimaxTag + `invoke name="$name">`,
		Tail: "~" + minimaxTag + "/invoke>", Between: "~\n", Close: "~\n" + minimaxTag + "/tool_call>", Arguments: &Members{
			Strings: []Span{{minimaxTag + "$key>", minimaxTag + "/$key>"}}, Value: Span{minimaxTag + "$key>", minimaxTag + "/$key>"}, Item: "item",
		},
	},
	{ // Muse, where each call is a message
		First: "to=$name<|message|><atem:", Head: "to=$name<|message|><atem:function_calls>~\n<atem:invoke name=\"$name\">",
		Arguments: inTags(`<atem:parameter name="$key">`, "</atem:parameter>"),
		Tail:      "~\n</atem:invoke>~\n</atem:function_calls>", Between: "<|eom|><|start|>assistant ",
	},
	{ // MiniCPM 5
		Anywhere: `<function name="`, Head: `<function name="$name">`, Tail: "~</function>", Between: "~\n", Arguments: &Members{
			Strings: []Span{{`<param name="$key"><![CDATA[`, "]]></param>"}, {`<param name="$key">`, "</param>"}},
			Value:   Span{`<param name="$key">`, "</param>"}, Between: "~", Python: true,
		},
	},
	{ // Gemma 4
		Anywhere: "<|tool_call>", Head: "<|tool_call>call:$name{", Tail: "~}<tool_call|>", Between: "~",
		Arguments: &Members{Value: Span{Open: "$key:~"}, Between: ",~", Quote: `<|"|>`},
	},
	{ // LFM2
		Anywhere: "<|tool_call_start|>", Open: "<|tool_call_start|>[", Head: "$name(", Tail: "~)", Between: ",~ ", Close: "]<|tool_call_end|>",
		Arguments: pythonic, Sign: "List of tools: ",
	},
	{ // Llama 4, and others that write a bare list of Python calls
		First: "[$name(", Open: "[", Head: "$name(", Tail: "~)", Between: ",~ ", Close: "]", Arguments: pythonic,
	},
}

var pythonic = &Members{Value: Span{Open: "$key="}, Between: ",~ ", Python: true}
