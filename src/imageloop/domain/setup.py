"""What a worker's models can do and what they cost. A run records it at its start, for its decisions."""

from typing import Literal

from imageloop.domain.checks import background_colour
from imageloop.domain.model import Model
from imageloop.domain.request import Request
from imageloop.errors import BadInput

# refiner, critic and locator; or one that draws: generator, fallback, editor, or a model's own name
RoleName = str
DRAWING_ROLES = ("generator", "fallback", "editor")
# Optional roles, each on the workers of the role that it helps
HELPERS = {"fallback": "generator", "editor": "generator", "locator": "critic"}
PromptStyle = Literal["clip", "sentences"]
NO_PRICES = "max_cost: no price is known; set IMAGELOOP_GENERATOR__PRICE"
EDITOR_HINT = "set IMAGELOOP_EDITOR__KIND to a back end that does"


def draws(role: RoleName) -> bool:
    return role not in ("refiner", "critic", "locator")


def is_named(role: RoleName) -> bool:
    """Whether it is one of the operator's further models."""
    return draws(role) and role not in DRAWING_ROLES


def blamed_for_edits(editor: RoleName) -> RoleName:
    """A generator that can't edit may still draw."""
    return editor if is_named(editor) else "editor"


def prefix_of(name: RoleName) -> str:
    """Of the role's variables."""
    return f"IMAGELOOP_MODELS__{name.upper()}__" if is_named(name) else f"IMAGELOOP_{name.upper()}__"


def _needs_transparency(request: Request) -> bool:
    """Words count where the request chooses its models. With no choice, the generator may try."""
    return bool(request.background or (request.model and request.brief.wants_transparency))


class Editing(Model):
    """How a back end can work from pictures."""

    instruction: bool = False  # It follows words such as "make the mug blue".
    mask: bool = False  # It repaints a picture from a prompt: where a mask is white, or all of it lightly.
    references: bool = False

    @property
    def possible(self) -> bool:
        return self.instruction or self.mask


class Abilities(Model):
    """Of one model that draws."""

    editing: Editing = Editing()
    transparency: bool = False  # Whether it can draw with a transparent background
    prompt_style: PromptStyle = "clip"
    prompt_length: int = 4000  # In characters, for `sentences`
    one_at_a_time: bool = False  # A second picture would only wait for the first.
    idle_is_waste: bool = False  # One free GPU: it may as well draw ahead.
    picture_price: float | None = None


KNOWN_BY = {
    "refiner": ("refining_cost",),
    "critic": ("judging_cost",),
    "generator": ("editor", *Abilities.model_fields),
}


class Setup(Abilities):
    """Its own abilities are the generator's, with the editor's edits and the dearest of the roles' prices.

    `using` gives those of the model that draws. Formats 1 and 2 have no `generators`, and so only the former.
    """

    models: dict[RoleName, str] = {}
    generators: dict[RoleName, Abilities] = {}
    fingerprint: str = ""  # The same for set-ups that draw and judge alike
    editor: RoleName = "generator"  # The role that edits, and draws from references
    judging_cost: float | None = None  # A generous guess, for one picture
    refining_cost: float | None = None  # The same, for one prompt or list of checks

    @property
    def names(self) -> list[str]:
        """What a request's `model` may be."""
        return sorted(
            filter(draws, self.models), key=lambda name: (is_named(name), name != "generator", name)
        )

    @property
    def priced(self) -> bool:
        prices = [each.picture_price for each in (self, *self.generators.values())]
        return any(price is not None for price in (*prices, self.judging_cost, self.refining_cost))

    @property
    def candidate_cost(self) -> float:
        return (self.picture_price or 0) + (self.judging_cost or 0)

    def abilities(self, name: RoleName) -> Abilities:
        return self.generators.get(name, self)

    def line_up(self, request: Request, number: int) -> list[RoleName]:
        """Who draws this round, and then who takes over: the later rounds' models, and the fallback."""
        names = request.models_from(number)
        can = self.abilities("fallback").transparency or not _needs_transparency(request)
        if "fallback" in self.models and can and not request.only_edits:
            names.append("fallback")
        return list(dict.fromkeys(names))

    def using(self, name: RoleName, request: Request) -> "Setup":
        """As it is while this model draws for this request."""
        if name not in self.generators:
            return self

        def fitness(editor: RoleName) -> tuple[bool, bool, bool]:
            able = self.generators[editor]
            takes_references = able.editing.references or not request.all_references
            return (
                takes_references,
                able.editing.possible,
                able.transparency or not _needs_transparency(request),
            )

        # A model that was asked for by name edits for itself, if it can.
        editors = [name, "editor"] if is_named(name) else ["editor", name]
        editor = max((each for each in editors if each in self.generators), key=fitness)
        editing = self.generators[editor].editing if request.only_edits or fitness(editor)[2] else Editing()
        own = self.generators[editor if request.only_edits else name]
        # The critic is shown each of these in a call of its own.
        calls = 1 + sum(map(bool, (request.image, request.references, request.style_references)))
        judging = self.judging_cost and self.judging_cost * calls
        known = {"editor": editor, "editing": editing, "judging_cost": judging}
        return self.updated(**dict(own) | known)

    def with_role(self, role: RoleName, theirs: "Setup") -> "Setup":
        """With what the workers that take this role say of it."""
        names = {role, *(name for name, helped in HELPERS.items() if helped == role)}
        known = {name: getattr(theirs, name) for name in KNOWN_BY.get(role, ())}
        for field in ("models", "generators"):
            known[field] = {name: each for name, each in getattr(self, field).items() if name not in names}
            known[field] |= {name: each for name, each in getattr(theirs, field).items() if name in names}
        if not is_named(role):
            known["fingerprint"] = "+".join(sorted({*self.fingerprint.split("+"), theirs.fingerprint} - {""}))
        return self.updated(**known)

    def missing_price(self, request: Request) -> str | None:
        """What keeps a budget from bounding this request. A lone generator with no price is taken as free."""
        if not request.model and not any(map(is_named, self.models)):
            return None
        for name in request.models_from(1):
            paid = self.using(name, request).editor if request.only_edits else name
            if self.abilities(paid).picture_price is None:
                return f"the model {paid} has no price; set {prefix_of(paid)}PRICE, to 0 if it is free"
        return None

    def check(self, request: Request) -> None:
        """Refuse what can't be honoured, before anything is paid for."""
        # An instruction may name the background that is to go.
        words = "" if request.image else "\n".join([request.prompt, *request.must, request.style])
        if request.background and (code := background_colour(words)):
            raise BadInput(f"background: it can't be both transparent and {code}; leave one of them out")
        for name in request.models_from(1):
            if name != "generator" and name not in self.names:
                raise BadInput(
                    f"model: no model is called {name}; there are {', '.join(self.names) or 'none'}"
                )
            able, who = self.using(name, request), f"the model {name}" if is_named(name) else f"the {name}"
            if request.image and not able.editing.possible:
                raise BadInput(f"image: {who} doesn't edit pictures; {EDITOR_HINT}")
            if request.all_references and not able.editing.references:
                raise BadInput(f"references: {who} doesn't take reference pictures; {EDITOR_HINT}")
            if _needs_transparency(request) and not able.transparency:
                who = "the editor" if request.only_edits and able.editor == "editor" else who
                raise BadInput(f"background: {who} can't draw a transparent one; use one that can")
        if request.max_cost and (lack := self.missing_price(request)):
            raise BadInput(f"max_cost: {lack}")
        if request.max_cost and not self.priced:
            raise BadInput(NO_PRICES)
