from dataclasses import field, replace

from trunkline.bindings.values import value_class


@value_class
class Login:
    name: str
    password: str = field(default="", repr=False)
    tries: int = field(default=0, compare=False)


@value_class
class Guest(Login):
    pass


def test_values_are_equal_by_their_class_and_the_fields_that_count():
    one = Login("ada", "secret")
    assert {one, replace(one, tries=3)} == {one}
    assert len({one, Login("ada"), Guest("ada", "secret"), None}) == 4
    assert one != ("ada", "secret")


def test_a_field_can_be_kept_out_of_the_log():
    assert repr(Login("ada", "secret")) == "Login(name='ada', tries=0)"
