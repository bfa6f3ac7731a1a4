"""Every English prompt and word list of `nodes`. A prompt's wording decides the model's tokens."""

# --- Prompts: the task

PLAIN_ROLES = {"system": "", "user": "Question: ", "assistant": "Answer: "}
"""How each turn begins for a model without a chat template. "A:" would read as a quiz's option."""
FROM_THE_PASSAGES = "Answer from the text above: "
WITH_A_LABEL = "Answer with exactly one of these labels:"
NO_CONTENT = "N/A"
TO_CLASSIFY = "Classify the text."
TEXT_GIVEN_A_LABEL = "{}\nAnswer: {}\nText:"
LABEL_GIVEN_A_TEXT = '{}\nText: "{}"\nAnswer:'
AS_JSON = "Give your final answer as JSON that fits this schema: {}"
ANSWER_LEAD = "The answer is"
TRIAL_LEAD = "The answer is \\boxed{"
POEM_REQUEST = "Write a poem about rain."
SUM_REQUEST = "Ann has 8 cups and breaks 3. How many are left?"
CODE_REQUEST = "Write a Python function that finds a maximum."

# --- Prompts: tools, for a chat template that has no format for them

TOOL_CALL = "I call the tool {} with {}"
TOOL_RESULT = "Result of {}: {}"
UNNAMED_TOOL = "the tool call"
TOOLS = """You can use these tools:
{tools}

If a tool is needed for the user's request, call it like this:
{example}
Otherwise, reply in plain words."""
TOOL_EXAMPLES = [
    {"role": "user", "content": "(An example.) Who painted the Mona Lisa?"},
    {"role": "assistant", "content": "Leonardo da Vinci."},
    {
        "role": "user",
        "content": "(An example, with a tool that you do not have.) "
        "What does a share of Acme cost?",
    },
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "share_price", "arguments": {"company": "Acme"}}}],
    },
    {"role": "tool", "content": "41"},
    {"role": "assistant", "content": "It costs 41."},
]

# --- Prompts: sources

ASK_FOR_A_VALUE = (
    "Do not call a tool yet: the value of `{}` is unknown. Ask me for it in one short question."
)
FIELD_QUESTION = "What is the {}?"
PASSAGE_AND_QUESTION = "{}\n\nQuestion:{}"
PASSAGE_CHECK = "\nDoes the text above answer this question? Answer yes or no."
CLAIM_CHECK = "Text: {}\nClaim: {}\nDoes the text state the claim? Answer yes or no."
ANSWER_CHECK = "\nAnswer: {}\nIs this answer stated in the text? Answer yes or no."
EXAMPLE_QUESTIONS = (
    "- Who designed the tower?\n- Can I pay by card?\n- warranty period\n"
    "- Tell me where the river rises.\n- Wie hoch ist der Berg?\n-"
)
EXAMPLE_REQUESTS = (
    "- Can you sum this up?\n- Turn the text into a letter.\n- summary\n"
    "- Give me a simpler version.\n- Übersetze den Absatz.\n-"
)
NOT_IN_THE_PASSAGES = "The passages do not answer this."

# --- Prompts: the vote

YES, NO = ["Yes", "yes", "YES"], ["No", "no", "NO"]
SELF_CHECK = "\n\nIs that answer correct? Yes or no:"
JUDGE = (
    "{question}\n\nThese answers were proposed:\n{options}\n\n"
    "Which option is the best answer? Reply with its letter alone."
)
JUDGE_LEAD = "The best option is"

# --- Prompts: RecRoll

PROGRESS_TEMPLATE = "My work so far: {summary}\n\nNow back to where I was.\n\n"
REPAIR_REQUEST = "That was rejected:\n{}\nCorrect it."
WRONG_ANSWER = "{} is wrong. {}"
STEPS_HEADING = "\n\nMy steps began like this:"
STEPS_QUESTION = "\nThe first step with a mistake is step"
SUMMARY_POINTER = '\n\nI look back over the part that begins "{}...".'
SUMMARY_CHECK = "\n\nA check of this says: {}"
SUMMARY_REQUEST = (
    "Question:\n{question}\n\nWork that is kept:\n{kept}\n\nWork that is being removed:\n{removed}"
    "{checked}\n\nIn the first person and in at most {words} words, summarise what the removed "
    "work tried and found. Reply with the summary alone."
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# --- Word lists

OF_EXTRACTION = r"(?im)\bnull\b|(?:^\W*|[.:!?] |please |you )extract\b"
"""Whoever writes one of these wants only what a document says."""
BARE_REFUSAL = _words(
    "sorry no nope that s not quite right the answer was wrong bad false incorrect or invalid it "
    "isn t correct and has failed check your result is rejected please retry try this again error "
    "fail"
)
"""A verifier's message with no other words says nothing but no."""
COPULAS = _words("is are was were")
FILLER = COPULAS | _words("an the it about approximately exactly in total = ≈ $ ~")
STOP_WORDS = _words("of that which who be been being has have had do does did its this they also")
SHORT_WORDS = COPULAS | _words("and or be so to of in if the for at on by as it not st nd rd th")
"""Words that are never a product of variables."""
BOUNDS = _words(
    "over under than least most above below before after root squared cubed times twice double "
    "triple half factorial plus minus up"
)
"""Words that change the meaning of a number."""
QUALIFIERS = _words("and or but then only both except unless if partly vice former jr sr")
NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "non", "dis", "anti")
OPPOSITES = """
increase rise grow gain more greater larger bigger higher | decrease fall shrink lose loss less \
fewer smaller lower reduce
high large big | low small
most maximum max largest highest greatest | least minimum min smallest lowest
above over up upward | below under down downward
before earlier early | after later late
north northern | south southern
east eastern | west western
left | right
positive | negative
clockwise | counterclockwise anticlockwise
fast faster | slow slower
hot hotter warm warmer | cold colder cool cooler
strong stronger | weak weaker
long longer tall taller | short shorter
old older | new young younger
good better best | bad worse worst
win won profit | lost
inside into toward towards | outside out away
open | closed
even | odd
male man men boy | female woman women girl
husband father son brother king | wife mother daughter sister queen
buy bought | sell sold
accept | reject
always all | sometimes some
same equal | different opposite
true | false
"""
LOOKUP_VERBS = "get list search find look lookup check read fetch query view show retrieve track"
IRREGULAR_PARTICIPLES = {
    **{"sent": "send", "made": "make", "paid": "pay", "bought": "buy", "sold": "sell"},
    **{"written": "write", "given": "give", "taken": "take", "built": "build", "told": "tell"},
    **{"set": "set", "reset": "reset", "put": "put", "shut": "shut", "done": "do"},
}
MONTHS = "january february march april may june july august september october november december"
SCALES = {
    **{"dozen": 12, "hundred": 100, "thousand": 10**3},
    **{"million": 10**6, "billion": 10**9, "trillion": 10**12},
}
SCALE_LETTERS = {"K": "thousand", "M": "million", "B": "billion"}
DENOMINATORS = {
    **{"half": 2, "halves": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5},
    **{"sixth": 6, "seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10},
}
POWERS = {"square": 2, "sq": 2, "cubic": 3, "squared": 2, "cubed": 3}
COMPARISONS = {"greater than": ">", "less than": "<", "at least": "≥", "at most": "≤"}

# --- Word lists as parts of regular expressions. Verdicts and negations have other languages too.

ORDINAL = "(?:st|nd|rd|th)"
PRONOUN_ONE = r"\b(?:no|the|this|that|which|each|any)\sone\b|\bone\s(?:of|another)\b"
AFFIRMATIVE = "yes|yeah|true|correct|ja|oui|sí|sim|да|是的?|はい"
NEGATIVE = r"no(?!\. ?\d)|nope|false|incorrect|nein|non|não|нет|不是|否|いいえ"
NEGATION = (
    r"\b(?:not|no|never|none|nobody|nothing|neither|cannot|without|nicht|keine?|pas|não|не)\b"
    r"|n't\b|[不没]"
)
I_HAVE = r"\b(?:I|we)(?:'ve| have| just| successfully)"
HAS_BEEN = (
    r"(?:\b(?:has|have)|'s)(?: now| just| already)? been|\b(?:is|are)(?: now|(?= confirmed))"
    r"|\b(?:successfully|I|we)"
)
WAS = r"\b(?:was|were|is|are|and)"
ADVERB = r"\w+ly|now|just|also|already|gone ahead and"
HEDGE = r"\b(?:if|once|until|unless|when|whether|will|would|should|may|might|sorry|unfortunately)\b"
BETWEEN_CLAUSES = r";|,? \b(?:but|so|because|although)\b "
FAILURE = (
    r"""(?<!\b0 )(?<!\bno )\b(?:errors?|fail(?:ed|ures?)?)\b(?!["']?: *(?:null|none|false|0|\[]))"""
    r"""|\b(?:ok|success\w*|\w+ed|sent)["']?: *false|\Afalse\Z|\btimed? ?out|\btoo late|\bno such"""
    r"|\b(?:cannot|can't|could not|couldn't|unable|denied|refused|rejected|declined|invalid"
    r"|forbidden|unauthori[sz]ed|exception"
    r"|not (?:been |be )?(?:found|available|possible|sent|\w+ed))\b"
)
"""Says that a tool did not do its work."""
OPTION = "(?i:option|choice)"
ANSWER_IS = r"answer(?: is\b:?|:)"
LEAD_IN = (
    r"(?:(?:so|thus|therefore),? )?(?:the |my )?(?:final |correct |best )?"
    r"(?:(?:answer|option|choice)(?: is\b:?|:)|answer(?= \d)|#### |[-•] (?=[a-z]{3})) ?"
)
IT_IS = "it(?:'s| is) "
PLACEHOLDER = r"<?(?:your |final |the )*answer(?: here)?>?"
CORRECTION = (
    r"(?:wait|oops|actually|sorry|correction|i mean|on second thought|no(?=,)|"
    r"(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not right|a mistake)|"
    r"i made an? (?:mistake|error)|let me correct (?:that|this))\b(?:, no\b(?=[,.]))?"
)
CHATTER = (
    "I hope|Hope th|Let me know|Is there anything|Do you|Would you|Feel free|Thanks|Thank you|"
    "Please|This is because|That's because|Here's|Here is"
)
HEADING = r"Q|Question(?: \d+)?|Explanation|Note|Reasoning|User|Human"
