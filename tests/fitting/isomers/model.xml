<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="isomers">
    <listOfCompartments>
      <compartment id="cell" size="2" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="cis" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="trans" compartment="cell" initialAmount="1" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="k_on" value="0.7" constant="true"/>
      <parameter id="k_off" value="9" constant="true"/>
      <parameter id="cis_0" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="cis">
        <math xmlns="http://www.w3.org/1998/Math/MathML"><ci>cis_0</ci></math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfReactions>
      <reaction id="turn" reversible="true">
        <listOfReactants><speciesReference species="cis" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="trans" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci>
              <apply><minus/>
                <apply><times/><ci>k_on</ci><ci>cis</ci></apply>
                <apply><times/><ci>k_off</ci><ci>trans</ci></apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
